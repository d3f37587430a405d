// The MAC on both sides of an HCA, and the wire's pace.
#pragma once

#include <algorithm>

#include "common.h"

constexpr unsigned PREAMBLE = 8, FCS = 4, GAP = 12, MIN_FRAME = 60;
constexpr unsigned MAC_FIFO = 256;  // Bytes that the MAC takes ahead of the wire.

// One direction of a wire, in ticks.
struct Line {
    uint64_t free = 0;
    bool inside = false;

    // Sends part of a frame, starting no sooner than `earliest`. Returns when the far MAC can pass it on.
    uint64_t send(const Settings& settings, uint64_t earliest, size_t size, bool last) {
        uint64_t arrived = std::max(free, earliest) + ((inside ? 0 : PREAMBLE) + size + (last ? FCS : 0)) * settings.byte_ticks;
        free = arrived + (last ? GAP : 0) * settings.byte_ticks;
        inside = !last;
        return arrived;
    }
};

class Receiver {
  public:
    // Takes whole beats, and with `last` the rest of the frame.
    void stream(const Settings& settings, uint64_t earliest, const uint8_t* data, size_t size, bool last, bool bad) {
        for (size_t done = 0; done < size; done += BEAT) {
            size_t part = std::min<size_t>(size - done, BEAT);
            bool ends = last && done + part == size;
            Beat beat{{}, ALL_LANES >> (BEAT - part), ends, ends && bad};
            beat.data.fill(FILLER);
            std::memcpy(beat.data.data(), data + done, part);
            beats.emplace_back(line.send(settings, earliest, part, ends), beat);
        }
    }

    // A frame from Python waits for the end of one that is being streamed.
    void inject(Bytes frame, bool bad) { injected.emplace_back(std::move(frame), bad); }

    void drive(Vtop& top, Context& context) {
        uint64_t now = context.cycle * context.settings.cycle_ticks;
        for (; !injected.empty() && !line.inside; injected.pop_front()) {
            auto& [frame, bad] = injected.front();
            stream(context.settings, now, frame.data(), frame.size(), true, bad);
        }
        top.s_axis_rx_tvalid = !beats.empty() && beats.front().first <= now;
        if (!top.s_axis_rx_tvalid) return;
        const Beat& beat = beats.front().second;
        put(top.s_axis_rx_tdata, beat.data.data());
        top.s_axis_rx_tkeep = beat.lanes;
        top.s_axis_rx_tlast = beat.last;
        top.s_axis_rx_tuser = beat.bad;
    }

    void sample(const Vtop& top, Context& context) {
        if (!top.s_axis_rx_tvalid) return;
        const Beat& beat = beats.front().second;
        if (context.observed) {
            seen.insert(seen.end(), beat.data.begin(), beat.data.begin() + __builtin_popcountll(beat.lanes));
            if (beat.last) {
                context.report(Event::FRAME_IN, 0, beat.bad, seen.data(), seen.size());
                seen.clear();
            }
        }
        beats.pop_front();
    }

  private:
    Line line;
    std::deque<std::pair<uint64_t, Beat>> beats;
    std::deque<std::pair<Bytes, bool>> injected;
    Bytes seen;
};

class Transmitter {
  public:
    struct Route {
        Receiver* peer = nullptr;  // Without one, Python gets the frames.
        uint64_t delay = 0;
        bool report = true;
    } route;

    void drive(Vtop& top, Context& context) {
        uint64_t now = context.cycle * context.settings.cycle_ticks;
        top.m_axis_tx_tready = line.free <= now + MAC_FIFO * context.settings.byte_ticks && !context.stalls();
    }

    void sample(const Vtop& top, Context& context) {
        context.require(top.m_axis_tx_tvalid || !line.inside, tx.name, "left a gap inside a frame");
        auto beat = [&] {
            bool last = top.m_axis_tx_tlast;
            return Beat{get(top.m_axis_tx_tdata), top.m_axis_tx_tkeep, last, last && top.m_axis_tx_tuser & 1};
        };
        if (tx.fires(context, top.m_axis_tx_tvalid, top.m_axis_tx_tready, beat)) take(context, tx.payload);
    }

  private:
    void take(Context& context, const Beat& beat) {
        bool packed = beat.last ? beat.lanes && !(beat.lanes & (beat.lanes + 1)) : beat.lanes == ALL_LANES;
        context.require(packed, tx.name, "has a hole in tkeep");
        context.require(frame.size() < MAX_FRAME || !line.inside, tx.name, "sent a frame that is too long");
        uint64_t start = std::max(line.free, context.cycle * context.settings.cycle_ticks);
        if (!line.inside) {
            frame.clear();
            first_bit = start;
            taken = route;
        }
        size_t from = frame.size();
        frame.insert(frame.end(), beat.data.begin(), beat.data.begin() + __builtin_popcountll(beat.lanes));
        if (beat.last) {
            context.observe(Event::FRAME_OUT, 0, beat.bad, frame.data(), frame.size());
            if (taken.report || !taken.peer)
                context.report(taken.peer ? Event::CARRIED : Event::SENT, first_bit, beat.bad, frame.data(), frame.size());
            context.wake |= !taken.peer;
            frame.resize(std::max<size_t>(frame.size(), MIN_FRAME));
        }
        line.send(context.settings, start, frame.size() - from, beat.last);
        if (taken.peer)
            taken.peer->stream(context.settings, start + taken.delay, &frame[from], frame.size() - from, beat.last, beat.bad);
    }

    Handshake<Beat> tx{"m_axis_tx"};
    Line line;
    Route taken;  // A frame keeps the route that it began on.
    Bytes frame;
    uint64_t first_bit = 0;
};
