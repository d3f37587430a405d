// The MAC or PHY at each port, and the wire's pace.
#pragma once

#include <algorithm>

#include "common.h"

// Bytes of wire time around a frame: InfiniBand's delimiters, or Ethernet's preamble, FCS and gap.
constexpr unsigned LEAD = INFINIBAND ? 1 : 8, TRAIL = INFINIBAND ? 1 : 4, GAP = INFINIBAND ? 0 : 12;
constexpr unsigned MIN_FRAME = INFINIBAND ? 0 : 60, LINK_PACKET = 6;
constexpr unsigned MAC_FIFO = 256;  // Bytes that the MAC takes ahead of the wire.
// Bytes that the PHY of a switch that cuts through holds back, to ride out gaps inside a packet.
constexpr unsigned SLACK = INFINIBAND ? 2 * BEAT : 0;

enum class Role { HCA, SWITCH, MANAGEMENT };

// One direction of a wire, in ticks.
struct Line {
    uint64_t byte_ticks, free = 0;
    bool inside = false;

    // Sends part of a frame, starting no sooner than `earliest`. Returns when the far MAC can pass it on.
    uint64_t send(uint64_t earliest, size_t size, bool last) {
        uint64_t arrived = std::max(free, earliest) + ((inside ? 0 : LEAD) + size + (last ? TRAIL : 0)) * byte_ticks;
        free = arrived + (last ? GAP : 0) * byte_ticks;
        inside = !last;
        return arrived;
    }
};

// What both directions of a port have.
struct Stream {
    Stream(const Pins& pins, const char* tag_name, Context& context, Role role, uint32_t port)
        : pins(pins), tag(pins(tag_name, role == Role::MANAGEMENT)), context(context), role(role), port(port) {}

    uint64_t now() const { return context.cycle * context.settings.cycle_ticks; }
    bool is_link_packet(size_t size) const { return INFINIBAND && role != Role::MANAGEMENT && size == LINK_PACKET; }

    // Adds a beat that the port has taken or given to `frame`.
    void note(Event kind, const Beat& beat) {
        if (!inside) {
            frame.clear();
            first_cycle = context.cycle;
        }
        frame.insert(frame.end(), beat.data.begin(), beat.data.begin() + beat.size());
        inside = !beat.last;
        if (beat.last) context.observe(kind, first_cycle, beat.bad, frame.data(), frame.size(), port, beat.tag);
    }

    const Pins pins;
    Pin tdata = pins("tdata"), tkeep = pins("tkeep"), tlast = pins("tlast"), tuser = pins("tuser");
    Pin tvalid = pins("tvalid"), tag;
    Context& context;
    const Role role;
    const uint32_t port;
    Line line{context.settings.byte_ticks};
    Bytes frame;
    bool inside = false;
    uint64_t first_cycle = 0;
};

class Receiver : public Stream {
  public:
    Receiver(const Pins& pins, Context& context, Role role, uint32_t port)
        : Stream(pins, "tdest", context, role, port) {
        tvalid = 0;
    }

    // Takes whole beats, and with `last` the rest of the frame.
    void stream(uint64_t earliest, const uint8_t* data, size_t size, bool last, bool bad, uint8_t dest = 0) {
        bool link_packet = !line.inside && last && is_link_packet(size);
        for (size_t done = 0; done < size; done += BEAT) {
            size_t part = std::min<size_t>(size - done, BEAT);
            bool ends = last && done + part == size;
            Beat beat{{}, ALL_LANES >> (BEAT - part), ends, ends && bad, link_packet, dest};
            beat.data.fill(FILLER);
            std::memcpy(beat.data.data(), data + done, part);
            beats.emplace_back(line.send(earliest, part, ends), beat);
        }
    }

    // A frame from Python waits for the end of one that is being streamed.
    void inject(Bytes data, bool bad, uint8_t dest) { injected.push_back({std::move(data), bad, dest}); }

    // Loses all that is on its way, and ends a frame that is part way in.
    void cut() {
        injected.clear();
        beats.clear();
        line = {line.byte_ticks};
        if (inside) beats.emplace_back(0, Beat{{}, 1, true, true});
    }

    // The chip is in reset and misses this beat. What is left of its frame will look like a whole one.
    void miss() {
        inside = false;
        if (tvalid) beats.pop_front();
    }

    void drive() {
        for (; !injected.empty() && !line.inside; injected.pop_front()) {
            auto& [data, bad, dest] = injected.front();
            stream(now(), data.data(), data.size(), true, bad, dest);
        }
        bool due = !beats.empty() && beats.front().first <= now();
        tvalid = due;
        if (!due) return;
        const Beat& beat = beats.front().second;
        tdata.put(beat.data.data());
        tkeep.put_lanes(beat.lanes);
        tlast = beat.last;
        tuser = beat.bad | beat.link_packet << 1;
        tag = beat.tag;
    }

    void sample() {
        if (!tvalid) return;
        note(Event::FRAME_IN, beats.front().second);
        beats.pop_front();
    }

  private:
    struct Injected {
        Bytes data;
        bool bad;
        uint8_t dest;
    };

    std::deque<std::pair<uint64_t, Beat>> beats;
    std::deque<Injected> injected;
};

class Transmitter : public Stream {
  public:
    struct Route {
        Receiver* peer = nullptr;  // Without one, Python gets the frames.
        uint64_t delay = 0;
        bool report = true;
    } route;
    bool paused = false;

    Transmitter(const Pins& pins, Context& context, Role role, uint32_t port)
        : Stream(pins, "tid", context, role, port) {}

    // Loses the frame that is leaving.
    void cut() { lost = true; }

    // The chip is reset, so the frame that is leaving ends as a bad one.
    void abandon() {
        if (inside && taken.peer && !lost) taken.peer->stream(now() + taken.delay, frame.data(), 1, true, true);
        inside = line.inside = false;
        tx.forget();
    }

    void drive() { tready = line.free <= now() + MAC_FIFO * line.byte_ticks && !context.stalls() && !paused; }

    void sample(bool link_up) {
        if (inside && !tvalid && !lost) check_gap();
        auto beat = [&] {
            bool last = tlast;
            return Beat{tdata.get(), tkeep.lanes(), last, last && tuser & 1, bool(tuser & 2), uint8_t(tag)};
        };
        if (tx.fires(context, tvalid, tready, beat)) take(tx.payload, link_up);
    }

  private:
    uint64_t slack() const { return role == Role::SWITCH ? SLACK * line.byte_ticks : 0; }

    // Random stalls stretch the packets that reach a switch, and one that cuts through cannot make up for that.
    void check_gap() const {
        context.require(INFINIBAND && role != Role::HCA, tx.name, "left a gap inside a frame");
        if (role == Role::MANAGEMENT || context.settings.stall) return;
        uint64_t soonest = now() + context.settings.cycle_ticks;
        context.require(soonest <= line.free + slack(), tx.name, "fell behind the wire inside a packet");
    }

    void check(const Beat& beat) const {
        bool packed = beat.last ? beat.lanes && !(beat.lanes & (beat.lanes + 1)) : beat.lanes == ALL_LANES;
        context.require(packed, tx.name, "has a hole in tkeep");
        context.require(!inside || frame.size() < MAX_FRAME, tx.name, "sent a frame that is too long");
        // What a switch passes on of a corrupt packet may have any length.
        bool link_packet = !inside && beat.last && is_link_packet(beat.size());
        context.require(beat.link_packet == link_packet || (link_packet && beat.bad), tx.name,
                        "must set tuser[1] on link packets, and only on them");
    }

    void take(const Beat& beat, bool link_up) {
        check(beat);
        uint64_t start = std::max(line.free, inside ? now() - std::min(now(), slack()) : now());
        if (!inside) {
            first_bit = start;
            taken = route;
            lost = !link_up;
        }
        size_t from = inside ? frame.size() : 0;
        note(Event::FRAME_OUT, beat);
        if (beat.last) {
            if (!lost) report(beat);
            frame.resize(std::max<size_t>(frame.size(), MIN_FRAME));
        }
        line.send(start, frame.size() - from, beat.last);
        if (taken.peer && !lost)
            taken.peer->stream(start + slack() + taken.delay, &frame[from], frame.size() - from, beat.last, beat.bad);
    }

    void report(const Beat& last) {
        if (taken.peer && !taken.report) return;
        Event kind = taken.peer ? Event::CARRIED : Event::SENT;
        context.report(kind, first_bit + slack(), last.bad, frame.data(), frame.size(), port, last.tag);
        context.wake |= !taken.peer;
    }

    Pin tready = pins("tready");
    Handshake<Beat> tx{pins.prefix.substr(0, pins.prefix.size() - 1)};
    Route taken;  // A frame keeps the route that it began on.
    bool lost = false;
    uint64_t first_bit = 0;
};

// `suffix` is the port's number in the names of a switch's pins.
class Phy {
  public:
    Receiver receiver;
    Transmitter transmitter;

    Phy(const Pins& top, const std::string& suffix, Context& context, Role role, uint32_t port)
        : receiver(top + ("s_axis_rx" + suffix + "_"), context, role, port),
          transmitter(top + ("m_axis_tx" + suffix + "_"), context, role, port), context(context), port(port),
          trains(INFINIBAND && role != Role::MANAGEMENT), link_up(top("link_up" + suffix, trains)),
          link_enable(top("link_enable" + suffix, trains)) {
        link_up = 0;
    }

    void set_link(bool up) {
        link_up = up;
        context.observe(Event::LINK, 0, up, nullptr, 0, port);
        if (!up) cut();
    }

    void cut() {
        receiver.cut();
        transmitter.cut();
    }

    // A MAC goes on through the chip's reset, but an InfiniBand link goes down.
    void restart() {
        transmitter.abandon();
        enabled = false;
        if (!trains) return;
        link_up = 0;
        cut();
    }

    void drive() {
        receiver.drive();
        transmitter.drive();
    }

    void sample_output() {
        transmitter.sample(link_up || !trains);
        if (enabled == bool(link_enable)) return;
        enabled = !enabled;
        context.report(Event::ENABLE, 0, enabled, nullptr, 0, port);
        context.wake = true;
    }

  private:
    Context& context;
    const uint32_t port;
    const bool trains;
    Pin link_up, link_enable;
    bool enabled = false;
};
