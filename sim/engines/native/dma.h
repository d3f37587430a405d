// The AXI4 slave in front of host memory. `HostBus` in sim/host/bus.py describes its timing.
#pragma once

#include <tuple>

#include "memory.h"

constexpr uint8_t OKAY = 0, SLVERR = 2, DECERR = 3;

inline uint8_t response(const Context& context, bool ok) { return ok ? OKAY : context.cycle % 2 ? DECERR : SLVERR; }

struct Request {
    uint64_t address, id, length, size, kind;

    unsigned beats() const { return length + 1u; }

    bool operator==(const Request& other) const {
        return std::tie(address, id, length, size, kind) ==
               std::tie(other.address, other.id, other.length, other.size, other.kind);
    }

    void check(const Context& context, const std::string& channel) const {
        context.require(kind == 1 && 1u << size == BEAT, channel, "asked for a burst that is not INCR at full width");
        context.require(address % BEAT == 0, channel, "gave an address that is not aligned to a beat");
        context.require(address % 4096 + beats() * BEAT <= 4096, channel, "asked for a burst across 4 KiB");
    }
};

// AR or AW.
class Requests {
  public:
    Requests(const Pins& pins, const char* name) : pins(pins), ready(pins("ready")), channel(name) {}

    bool fires(const Context& context) {
        if (!channel.fires(context, valid, ready, [&] { return Request{address, id, length, size, kind}; }))
            return false;
        request().check(context, channel.name);
        return true;
    }

    const Request& request() const { return channel.payload; }

    const Pins pins;
    Pin ready;

  private:
    Pin valid = pins("valid"), address = pins("addr"), id = pins("id"), length = pins("len");
    Pin size = pins("size"), kind = pins("burst");
    Handshake<Request> channel;
};

// Bursts that await their answer: in one queue, or with reordering in one for each ID.
template <class Burst> class Answers {
  public:
    size_t size = 0;

    void add(Context& context, Burst burst, uint64_t latency) {
        bool reorder = context.settings.reorder;
        uint64_t due = context.cycle + latency + (reorder ? context.random() % (latency + 8) : 0);
        queues[reorder ? burst.request.id % IDS : 0].emplace_back(due, std::move(burst));
        size++;
    }

    // Any burst that is due and first of its ID.
    Burst* choose(Context& context) {
        if (!size || context.stalls()) return nullptr;
        unsigned count = context.settings.reorder ? IDS : 1, first = count > 1 ? context.random() % IDS : 0;
        for (unsigned step = 0; step < count; step++) {
            chosen = &queues[(first + step) % IDS];
            if (!chosen->empty() && chosen->front().first <= context.cycle) return &chosen->front().second;
        }
        return nullptr;
    }

    void remove_chosen() {
        chosen->pop_front();
        size--;
    }

  private:
    static constexpr unsigned IDS = 16;
    std::deque<std::pair<uint64_t, Burst>> queues[IDS], *chosen = nullptr;
};

class ReadSlave {
  public:
    explicit ReadSlave(const Pins& top) : pins(top + "m_axi_") { rvalid = 0; }

    void drive(Context& context) {
        ar.ready = answers.size < context.settings.reads_outstanding && !context.stalls();
        if (!shown && (shown = answers.choose(context))) {
            rdata.put(&shown->data[shown->sent * BEAT]);
            rid = shown->request.id;
            rresp = response(context, shown->ok[shown->sent]);
            rlast = shown->sent == shown->request.length;
        }
        rvalid = shown != nullptr;
    }

    void sample(Context& context, Memory& memory) {
        if (shown && rready) {
            memory.beats_read++;
            if (++shown->sent == shown->request.beats()) answers.remove_chosen();
            shown = nullptr;
        }
        if (ar.fires(context)) take(context, memory, ar.request());
    }

  private:
    struct Burst {
        Request request;
        Bytes data, ok;
        unsigned sent;
    };

    void take(Context& context, Memory& memory, const Request& request) {
        Burst burst{request, Bytes(request.beats() * BEAT), Bytes(request.beats()), 0};
        // Only a memory that was told to fail can make the beats of one burst differ.
        unsigned step = memory.failures.empty() && !memory.read_errors ? request.beats() : 1;
        for (unsigned beat = 0; beat < request.beats(); beat += step) {
            uint64_t address = request.address + beat * BEAT;
            bool ok = memory.read(context, address, &burst.data[beat * BEAT], step * BEAT);
            std::fill_n(&burst.ok[beat], step, ok);
            context.observe(Event::DMA_READ, address, ok, &burst.data[beat * BEAT], step * BEAT);
        }
        answers.add(context, std::move(burst), context.settings.read_latency);
    }

    Pins pins;
    Pin rid = pins("rid"), rdata = pins("rdata"), rresp = pins("rresp"), rlast = pins("rlast");
    Pin rvalid = pins("rvalid"), rready = pins("rready");
    Requests ar{pins + "ar", "m_axi AR"};
    Answers<Burst> answers;
    Burst* shown = nullptr;
};

class WriteSlave {
  public:
    explicit WriteSlave(const Pins& top) : pins(top + "m_axi_") { bvalid = 0; }

    void drive(Context& context, Memory& memory) {
        aw.ready = !context.stalls() && !memory.frozen;
        wready = !context.stalls() && !memory.frozen;
        if (!shown && !memory.frozen && (shown = answers.choose(context))) {
            bid = shown->request.id;
            bresp = response(context, land(context, memory, *shown));
        }
        bvalid = shown != nullptr;
    }

    void sample(Context& context, Memory& memory) {
        if (shown && bready) {
            answers.remove_chosen();
            shown = nullptr;
        }
        if (aw.fires(context)) open.push_back({aw.request(), {}, {}});
        auto beat = [&] { return Beat{wdata.get(), wstrb.lanes(), bool(wlast), false}; };
        if (w.fires(context, wvalid, wready, beat)) {
            early.push_back(w.payload);
            memory.beats_written++;
        }
        for (; !open.empty() && !early.empty(); early.pop_front()) fill(context, early.front());
    }

  private:
    struct Burst {
        Request request;
        Bytes data;
        std::vector<Lanes> strobes;
    };

    void fill(Context& context, const Beat& beat) {
        Burst& burst = open.front();
        burst.data.insert(burst.data.end(), beat.data.begin(), beat.data.end());
        burst.strobes.push_back(beat.lanes);
        context.require(beat.last == (burst.strobes.size() == burst.request.beats()), w.name, "misplaced wlast");
        if (beat.last) {
            answers.add(context, std::move(burst), context.settings.write_latency);
            open.pop_front();
        }
    }

    // Writes each run of strobed bytes.
    static bool land(Context& context, Memory& memory, const Burst& burst) {
        auto strobed = [&](size_t at) { return at < burst.data.size() && burst.strobes[at / BEAT] >> at % BEAT & 1; };
        bool all_ok = true;
        for (size_t start = 0, end; start < burst.data.size(); start = end + 1) {
            for (end = start; strobed(end);)
                end += end % BEAT == 0 && burst.strobes[end / BEAT] == ALL_LANES ? BEAT : 1;
            if (end == start) continue;
            uint64_t address = burst.request.address + start;
            bool ok = memory.write(context, address, &burst.data[start], end - start);
            context.observe(Event::DMA_WRITE, address, ok, &burst.data[start], end - start);
            all_ok &= ok;
        }
        return all_ok;
    }

    Pins pins;
    Pin wdata = pins("wdata"), wstrb = pins("wstrb"), wlast = pins("wlast");
    Pin wvalid = pins("wvalid"), wready = pins("wready");
    Pin bid = pins("bid"), bresp = pins("bresp"), bvalid = pins("bvalid"), bready = pins("bready");
    Requests aw{pins + "aw", "m_axi AW"};
    Handshake<Beat> w{"m_axi W"};
    std::deque<Burst> open;  // Addresses that still lack data.
    std::deque<Beat> early;  // Data that still lacks an address.
    Answers<Burst> answers;
    Burst* shown = nullptr;
};
