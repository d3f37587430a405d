"""Numbers and addresses that are likely to be mishandled."""


def awkward(choose, value, bits):
    """Another number of so many bits in place of `value`."""
    mask = (1 << bits) - 1
    match choose.randrange(6):
        case 0 | 1:
            new = value ^ 1 << choose.randrange(bits)
        case 2:
            new = value + choose.choice([-8, -4, -2, -1, 1, 2, 4, 8])
        case 3:
            new = choose.choice([0, 1, mask, mask - 1, mask >> 1, (mask >> 1) + 1, (mask >> 1) + 2])
        case 4:
            new = (1 << choose.randrange(bits)) + choose.choice([-1, 0, 1])
        case _:
            new = choose.getrandbits(bits)
    return new & mask if new & mask != value else value ^ 1


def trespass(choose, own, baits, length):
    """A key and an address for `length` bytes: at the very edge of the plot `own`, or in one of `baits`."""
    if choose.random() < 0.5:
        bait = choose.choice(baits)
        key, address = bait.key, bait.address + choose.randrange(max(bait.length - length, 1))
        return choose.choice([(key, address & ~7)] * 4 + [(own.key, address), (key, own.address)])
    step = choose.choice([0, 0, 1, 1, 2, 4, 8, 8, 64, length, 4096])
    end = own.address + own.length
    edges = [own.address - step, end - length + step] * 3
    edges += [-length + step, own.address + (1 << choose.randrange(32, 64))]
    return own.key, choose.choice(edges) % (1 << 64)
