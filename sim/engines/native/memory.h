// Host memory: a copy of the table in sim/host/memory.py, which points at Python's own buffers
// or into other processes.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <map>

#include "common.h"

class Memory {
  public:
    struct Mapping {
        uint64_t start, end, high;
        uint8_t* data;
        int process;  // If `data` is an address in another process, its /proc/PID/mem. Else -1.
        bool writable, watched;
        uint64_t landed_bytes = 0, landed_cycle = 0;

        bool load(uint64_t address, uint8_t* to, size_t size) const {
            const uint8_t* from = data + (address - start);
            if (process >= 0) return pread(process, to, size, off_t(from)) == ssize_t(size);
            std::memcpy(to, from, size);
            return true;
        }

        bool store(uint64_t address, const uint8_t* from, size_t size) const {
            uint8_t* to = data + (address - start);
            if (process >= 0) return pwrite(process, from, size, off_t(to)) == ssize_t(size);
            std::memcpy(to, from, size);
            return true;
        }
    };
    struct Failure {
        uint64_t start, end;
        bool reads, writes;
    };

    std::map<uint64_t, Mapping> mappings;  // By the linear address of their first page.
    std::vector<Failure> failures;
    uint64_t gather = 1;
    bool frozen = false;
    uint64_t read_errors = 0, write_errors = 0;  // The chance that any access fails, out of 2^32.
    struct {
        uint64_t all, watched, foreign_bytes;
    } writes{};  // Python reads these in place.
    uint64_t beats_read = 0, beats_written = 0;

    // Neither access may cross a page. Each returns false for a bus error.
    bool read(Context& context, uint64_t address, uint8_t* data, size_t size) {
        uint64_t start = linear(address);
        std::memset(data, FILLER, size);
        const Mapping* mapping = find(start);
        if (!mapping) return stray(context, address, size, false);
        if (fails(start, size, false) || context.happens(read_errors)) return false;
        uint64_t from = std::max(start, mapping->start), to = std::min(start + size, mapping->end);
        return from >= to || mapping->load(from, data + (from - start), to - from);
    }

    bool write(Context& context, uint64_t address, const uint8_t* data, size_t size) {
        uint64_t start = linear(address);
        Mapping* mapping = find(start);
        if (!mapping || !mapping->writable || start < mapping->start || start + size > mapping->end)
            return stray(context, address, size, true);
        if (fails(start, size, true) || context.happens(write_errors)) return false;
        if (!mapping->store(start, data, size)) return false;
        if (mapping->process >= 0) writes.foreign_bytes += size;
        mapping->landed_bytes += size;
        mapping->landed_cycle = context.cycle;
        writes.all++;
        writes.watched += mapping->watched;
        context.wake |= mapping->watched;
        return true;
    }

  private:
    uint64_t linear(uint64_t address) const {
        constexpr uint64_t in_space = (1ull << SPACE_SHIFT) - 1;
        uint64_t offset = address & ((1ull << PAGE_SHIFTS[address >> SPACE_SHIFT]) - 1);
        return (address & ~in_space) | ((address - offset) * gather & in_space) | offset;
    }

    Mapping* find(uint64_t address) {
        auto after = mappings.upper_bound(address);
        if (after == mappings.begin()) return nullptr;
        Mapping& mapping = std::prev(after)->second;
        return address < mapping.high ? &mapping : nullptr;
    }

    bool fails(uint64_t start, size_t size, bool write) const {
        return std::any_of(failures.begin(), failures.end(), [&](const Failure& failure) {
            return (write ? failure.writes : failure.reads) && failure.start < start + size && start < failure.end;
        });
    }

    static bool stray(Context& context, uint64_t address, size_t size, bool write) {
        context.report(write ? Event::STRAY_WRITE : Event::STRAY_READ, address, size);
        return false;
    }
};
