// What feeds a streamer: whole frames, a beat a cycle, unless the bus stalls.
#pragma once

#include <algorithm>

#include "common.h"

class FrameSource {
  public:
    explicit FrameSource(const Pins& top) : pins(top + "s_axis_") { tvalid = 0; }

    // With `null_end`, a frame of whole beats has one more, which is empty.
    void offer(Bytes data, bool null_end) { frames.push_back({std::move(data), null_end}); }
    size_t backlog() const { return frames.size(); }

    void drive(Context& context) {
        if (offered) return;
        tvalid = offered = !frames.empty() && !context.stalls();
        if (!offered) return;
        auto& [data, null_end] = frames.front();
        size_t size = std::min<size_t>(data.size() - done, BEAT);
        BeatData beat;
        beat.fill(FILLER);
        std::copy_n(data.begin() + done, size, beat.begin());
        done += size;
        tdata.put(beat.data());
        tkeep.put_lanes(size ? ALL_LANES >> (BEAT - size) : 0);
        tlast = size < BEAT || (done == data.size() && !null_end);
    }

    void sample() {
        if (!offered || !tready) return;
        offered = false;
        if (!tlast) return;
        frames.pop_front();
        done = 0;
    }

  private:
    const Pins pins;
    Pin tdata = pins("tdata"), tkeep = pins("tkeep"), tlast = pins("tlast");
    Pin tvalid = pins("tvalid"), tready = pins("tready");
    std::deque<std::pair<Bytes, bool>> frames;
    size_t done = 0;
    bool offered = false;
};
