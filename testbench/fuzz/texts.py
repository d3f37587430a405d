"""Small valid files of each format. Between them the scenarios have every key."""

_HEAD = 'version = 1\npreset = "{}"\n'

STAR = _HEAD.format("roce100") + '[topology]\nkind = "star"\nhosts = 4\n'
LOAD = STAR + '[[traffic]]\nkind = "load"\nsizes = "input"\nload = "1%"\nduration = "1 us"\n'

INFINIBAND = """\
version = 1
description = "All of InfiniBand's keys"
preset = "ib100"
engine = "model"
seed = 7
time_limit = "2 ms"
[parameters]
lanes = 4
ports = 8
clock_mhz = 250.0
link_gbps = 100.0
atomics = true
[topology]
hosts = ["a", "b", "c"]
switches = ["s", "t"]
rate = "4xEDR"
links = [
{ ends = ["a", "s:1"], name = "first", length = "3 m" },
{ ends = ["b", "t"], delay = "20 ns", rate = "1x SDR" },
{ ends = ["c", "t"] },
{ ends = ["s:5", "t:5"] },
{ ends = ["s", "t"] },
]
failed = ["s:5"]
[subnet]
managers = ["a", 1]
routing = "updown"
lmc = 1
vls = 2
sl_to_vl = [0, 1, 1]
low = [{ vl = 0, weight = 8 }]
high = [{ vl = 1, weight = 4 }]
high_limit = 2
hoq_life = "1 ms"
poll = "50 us"
[[hosts]]
host = "b"
page_size = "2 MiB"
miss_limit = 3
[window]
start = "1 us"
end = "9 us"
[[traffic]]
name = "one"
from = "a"
to = 2
operation = "read"
size = "8 KiB"
count = 4
sl = 1
start = "2 us"
mtu = 1024
scatter = "1 MiB"
depth = 2
ack_timeout = "100 us"
retries = 3
[[faults]]
kind = "link-down"
link = "first"
at = "5 us"
[[faults]]
kind = "manager-kill"
host = "a"
at = "6 us"
"""

ETHERNET = """\
version = 1
preset = "roce100"
[topology]
kind = "ring"
switches = 4
hosts_per_switch = 1
trunks = 2
failed_trunks = 1
[ethernet]
forwarding = "routed"
routes = [{ to = "h2", via = ["s0", "s1"] }]
[pfc]
enabled = true
lossless = [3, 4]
length = "100 m"
xoff = "20 kB"
alpha = 0.5
mute_after = "1 ms"
storm_after = "never"
storm_calm = "1 ms"
[ets]
lanes = [0, 0, 0, 1, 2]
weights = [30, 70]
strict = [2]
[ecn]
enabled = true
kmin = "5 kB"
kmax = "100 kB"
pmax = "1%"
by_rate = [{ rate = "100 Gb/s", kmin = "9 kB", kmax = "90 kB", pmax = 0.2 }]
[[traffic]]
kind = "incast"
from = ["h1", "h3"]
to = "h0"
size = "1 kB"
duration = "10 us"
priority = 3
[[faults]]
kind = "loss"
probability = "0.5%"
link = "h1"
at = "1 us"
until = "2 us"
[[faults]]
kind = "freeze"
host = 0
"""

_DCQCN = """\
[dcqcn]
setting = "paper"
cnp_interval = "4 us"
cnp_priority = 6
g = 0.01
initial_alpha = 1
alpha_timer = "55 us"
periodic_alpha = true
cut_interval = "4 us"
cut_shift = 1
clamp_target = false
rate_timer = "55 us"
byte_counter = "10 MB"
fast_recovery_steps = 5
additive = "40 Mb/s"
hyper = "0.2 Gb/s"
min_rate = "10 Mb/s"
burst = "32 KiB"
[[traffic]]
kind = "permutation"
shift = 1
operation = "atomic"
"""

_LEAF_SPINE = """\
[topology]
kind = "leaf-spine"
leaves = 2
spines = 2
hosts_per_leaf = 2
trunk_rate = "400 Gb/s"
[transport]
kind = "tcp"
control = "dctcp"
settings = { GAIN = 0.1 }
ack_every = 2
copy_rate = "40 Gb/s"
kernel_latency = "5 us"
[fabric]
queues = "output"
switch_buffer = "4 MiB"
memory_latency = "1 us"
reroute_after = "1 ms"
[[traffic]]
kind = "load"
sizes = [["1 kB", "50%"], ["20 kB", 1.0]]
load = 0.3
duration = "2 us"
[[faults]]
kind = "corruption"
every = 100
"""

_FAT_TREE = """\
[topology]
kind = "fat-tree"
k = 2
pods = 2
hosts_per_edge = 2
[[traffic]]
kind = "all-reduce"
algorithm = "tree"
size = "64 KiB"
chunk = "16 KiB"
group = 2
scattered = true
"""

_DRAGONFLY = """\
[topology]
kind = "dragonfly"
hosts_per_switch = 1
switches_per_group = 2
globals_per_switch = 1
groups = 2
global_length = "50 m"
[[traffic]]
kind = "all-to-all"
hosts = [0, 1, 3]
size = "1 KiB"
tokens = 8
top_k = 2
skew = 1.5
"""

_FILES = """\
[topology]
file = "nodes.txt"
[[traffic]]
file = "flows.txt"
format = "hpcc"
[[traffic]]
kind = "load"
sizes = "sizes.txt"
load = "10%"
duration = "5 us"
"""

_CONFIGURATION = """\
TOPOLOGY_FILE mix/nodes.txt
FLOW_FILE flows.txt
CC_MODE {}
PACKET_PAYLOAD_SIZE 1000
SIMULATOR_STOP_TIME 2.5
BUFFER_SIZE 16
L2_BACK_TO_ZERO 0
L2_ACK_INTERVAL 1
ERROR_RATE_PER_LINK 0.001
ALPHA_RESUME_INTERVAL 1
RATE_DECREASE_INTERVAL 4
RP_TIMER 300
RATE_AI 20Mb/s
RATE_HAI 200Mb/s
MIN_RATE 1000Mb/s
EWMA_GAIN 0.0625
CLAMP_TARGET_RATE 0
FAST_RECOVERY_TIMES 1
U_TARGET 0.95
MI_THRESH 0
ENABLE_QCN 1
KMIN_MAP 2 25000000000 100 100000000000 400
KMAX_MAP 2 25000000000 400 100000000000 1600
PMAX_MAP 2 25000000000 0.2 100000000000 0.2
"""

SCENARIOS = [
    INFINIBAND,
    ETHERNET,
    STAR + _DCQCN,
    _HEAD.format("roce100") + _LEAF_SPINE,
    _HEAD.format("ib10") + _FAT_TREE,
    _HEAD.format("ib100") + _DRAGONFLY,
    _HEAD.format("roce10") + _FILES,
    *map(_CONFIGURATION.format, (1, 3, 8)),
]

SETTINGS = [
    "lanes=2\ntraffic.0.size=1 kB\nsubnet.hoq_life=1 ms\nhosts.miss_limit=2\ntopology.links.1.rate=QDR\n",
    "preset=roce100\ntransport.control=hpcc\ntransport.settings.ETA=0.9\npfc.lossless=[3]\nlink_gbps=25\n",
]

TOPOLOGIES = [
    "6 2 4\n3 4\n0 3 25Gbps 0.002ms 0\n1 3 100Gb/s 500ns 0\n2 4 40000Mbps 1us 0.01\n3 4 1e11 1e-6 0\n",
    """\
vendid=0x2c9
switchguid=0x10(10)
Switch 36 "S-10" # "leaf" enhanced port 0 lid 1 lmc 0
[3][ext 7] "H-20"[1](21) # "rack" lid 2 4xFDR10
[17] "H-20"[2](22) # "rack" lid 3 4xEDR
[18] "S-10"[19] # "leaf" lid 1 4xEDR
[20] "R-40"[1] # "router" lid 5 4xQDR
[36] "H-18"[1](18) # "An Aggregation Node" lid 6 4xHDR

Ca 2 "H-20" # "rack"
[2](22) "S-10"[17] # lid 3 lmc 0 "leaf" lid 1 1xEDR
Ca 1 "H-18" # "An Aggregation Node"
Rt 2 "R-40" # "router"
""",
    'Switch 8 "s"\n[1] "a"[1] w=4 s=2\n[2] "b" e=2\ninclude "hosts.net"\ndo Baselid "a"[1] 5\n',
]

FLOWS = [
    "2\n0 1 3 100 20000 2.0\n2 1 3 7 5000 2.000010\n",
    "2\n0 1 3 20000 0.5\n3 2 0 1 0.75\nsource destination priority bytes start\n",
    "2\n0 1 3 2500 2.0 9.5\n1 2 3 1 2.5 3\n",
    """\
Nodes 4
Connections 4
Triggers 3
0->1 id 1 start 0 size 40000 send_done_trigger 1 recv_done_trigger 2
1->2 id 2 start 5000000 size 1000 send_done_trigger 3 prio 1
0->2 id 3 trigger 1 size 1000 send_done_trigger 3
2->3 id 4 trigger 3 size 1000
trigger id 1 multishot
trigger id 2 oneshot
trigger id 3 barrier count 2
failure 1
""",
]

SIZES = ["0 0\n1000 15\n20000 60\n3e5 100\n", "bytes, share\n100, 0.5\n9000, 1.0\nthe end\n"]

BESIDE = {
    "nodes.txt": TOPOLOGIES[0],
    "flows.txt": FLOWS[0],
    "sizes.txt": SIZES[0],
    "hosts.net": 'Hca 1 "a"\nHca 1 "b"\n',
}
"""The files that the others name."""
