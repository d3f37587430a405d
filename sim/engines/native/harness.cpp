// Any number of HCAs, switches and streamers on one clock, and the functions that Python calls.
#include "chips.h"

constexpr uint64_t READ_PATIENCE = 1'000'000;

// The state after a call that may have run. The log is valid until the next one.
struct Status {
    uint64_t cycle, log_size;
    const uint8_t* log;
    const char* error;
};

struct Harness {
    Settings settings;
    Status& status;
    std::map<const Design*, Family*> families;
    std::vector<std::unique_ptr<Chip>> chips;
    uint64_t cycle = 0;
    bool wake = false, recording = false;
    Bytes log, handed_over;
    std::string error;  // After a violation nothing runs again.

    template <class Kind, class... More>
    Kind* add(const Design* design, std::string kind, uint64_t observed, More... more) {
        uint32_t index = chips.size();
        auto is_kind = [](auto& chip) { return dynamic_cast<Kind*>(chip.get()); };
        std::string number = std::to_string(std::count_if(chips.begin(), chips.end(), is_kind));
        std::mt19937_64 random(settings.seed + index);
        int noise = 1 + random() % 0x7FFFFFFE;
        if (!families.count(design)) families[design] = design->open();
        Pins pins{design, design->add(families[design], (kind + number).c_str(), settings.random_start ? noise : 0)};
        Context context{settings, cycle, log, wake, index, kind + " " + number, bool(observed), random};
        Kind* chip = nullptr;
        guard([&] {
            chips.emplace_back(chip = new Kind(context, pins, more...));
            chip->reset();
        });
        return chip;
    }

    // Inputs are shown changing with the rising edge, as they would from registers->
    void dump() {
        for (bool level : {true, false}) {
            for (auto& chip : chips) chip->clock(level);
            for (auto [design, family] : families)
                design->dump(family, cycle * settings.cycle_ps + (level ? 0 : settings.cycle_ps / 2));
        }
    }

    // Two evaluations a cycle: one settles the new inputs, and one is the edge.
    void step() {
        for (auto& chip : chips) chip->drive();
        if (recording) dump();
        for (auto& chip : chips) {
            chip->clock(0);
            chip->sample();
            chip->clock(1);
        }
        cycle++;
    }

    template <class Going> void run(Going going) {
        wake = false;
        guard([&] {
            while (error.empty() && going()) step();
        });
    }

    template <class Action> void guard(Action action) {
        try {
            action();
        } catch (const Violation& violation) {
            error = violation.what();
        }
        handed_over.clear();
        handed_over.swap(log);
        status = {cycle, handed_over.size(), handed_over.data(), error.c_str()};
    }
};

extern "C" {

Harness* harness_open(const Settings* settings, Status* status) { return new Harness{*settings, *status}; }

void harness_close(Harness* harness) {
    for (auto [design, family] : harness->families) design->close(family);
    delete harness;
}

Chip* harness_add_hca(Harness* harness, const Design* design, uint64_t observed, uint64_t gather) {
    Hca* hca = harness->add<Hca>(design, "node", observed);
    if (hca) hca->memory.gather = gather;
    return hca;
}

Chip* harness_add_switch(Harness* harness, const Design* design, uint64_t observed, uint64_t ports) {
    return harness->add<Switch>(design, "switch", observed, ports);
}

Chip* harness_add_streamer(Harness* harness, const Design* design) {
    return harness->add<Streamer>(design, "streamer", false);
}

// The HCA comes out of its reset with an empty memory.
void harness_reset_hca(Harness* harness, Chip* chip, uint64_t cycles, uint64_t observed, uint64_t gather) {
    chip->restart(cycles);
    harness->run([&] { return chip->resetting; });
    chip->context.observed = observed;
    Memory& memory = static_cast<Hca*>(chip)->memory = {};
    memory.gather = gather;
}

void harness_record(Harness* harness, const Design* design, const char* path) {
    design->record(harness->families[design], path);
    harness->recording = true;
}

void harness_run(Harness* harness, uint64_t until) {
    harness->run([&] { return harness->cycle < until && !harness->wake; });
}

uint64_t harness_read(Harness* harness, Chip* chip, uint64_t address) {
    uint64_t deadline = harness->cycle + READ_PATIENCE;
    chip->registers->start_read(address);
    harness->run([&] {
        if (harness->cycle == deadline) chip->context.require(false, "s_axil", "has stopped answering");
        return chip->registers->reading();
    });
    return chip->registers->read_value();
}

void chip_write(Chip* chip, uint64_t address, uint64_t value) { chip->registers->write(address, value); }
uint64_t chip_irq(Chip* chip) { return chip->irq_pin; }
Phy* chip_phy(Chip* chip, uint64_t port) { return &chip->phys[port]; }
uint64_t chip_pin(Chip* chip, const char* name) { return chip->pins(name); }
void chip_set_pin(Chip* chip, const char* name, uint64_t value) { chip->pins(name) = value; }

void streamer_offer(Chip* chip, const uint8_t* data, uint64_t size, uint64_t null_end) {
    static_cast<Streamer*>(chip)->source.offer(Bytes(data, data + size), null_end);
}

uint64_t streamer_backlog(Chip* chip) { return static_cast<Streamer*>(chip)->source.backlog(); }

void phy_receive(Phy* phy, const uint8_t* data, uint64_t size, uint64_t bad, uint64_t dest) {
    phy->receiver.inject(Bytes(data, data + size), bad, dest);
}

void phy_route(Phy* phy, Phy* peer, uint64_t delay, uint64_t report) {
    phy->transmitter.route = {peer ? &peer->receiver : nullptr, delay, bool(report)};
}

void phy_set_link(Phy* phy, uint64_t up) { phy->set_link(up); }
void phy_cut(Phy* phy) { phy->cut(); }

void phy_set_rate(Phy* phy, uint64_t byte_ticks) {
    phy->receiver.line.byte_ticks = phy->transmitter.line.byte_ticks = byte_ticks;
}

void phy_pause(Phy* phy, uint64_t paused) { phy->transmitter.paused = paused; }

Memory* hca_memory(Chip* chip) { return &static_cast<Hca*>(chip)->memory; }
void* memory_writes(Memory* memory) { return &memory->writes; }

void memory_map(Memory* memory, uint64_t low, uint64_t start, uint64_t end, uint64_t high, uint8_t* data,
                int process, uint64_t writable, uint64_t watched) {
    memory->mappings[low] = {start, end, high, data, process, bool(writable), bool(watched)};
}

void memory_unmap(Memory* memory, uint64_t low) { memory->mappings.erase(low); }

void memory_fail(Memory* memory, uint64_t start, uint64_t end, uint64_t reads, uint64_t writes) {
    memory->failures.push_back({start, end, bool(reads), bool(writes)});
}

void memory_flake(Memory* memory, uint64_t reads, uint64_t writes) {
    memory->read_errors = reads;
    memory->write_errors = writes;
}

void memory_landed(Memory* memory, uint64_t low, uint64_t* result) {
    const Memory::Mapping& mapping = memory->mappings[low];
    result[0] = mapping.landed_cycle;
    result[1] = mapping.landed_bytes;
}

uint64_t memory_beats_read(Memory* memory) { return memory->beats_read; }
uint64_t memory_beats_written(Memory* memory) { return memory->beats_written; }
void memory_heal(Memory* memory) { memory->failures.clear(); }
void memory_freeze(Memory* memory, uint64_t frozen) { memory->frozen = frozen; }
}
