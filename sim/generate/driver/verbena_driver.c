/* A driver for the Verbena HCA. verbena_driver.h describes its functions, and registers.md the hardware.
 *
 * Records are built and read a byte at a time, so neither the CPU's byte order nor its alignment matters.
 */
#include "verbena_driver.h"

/* A register's field, out of its word and into it. */
#define GET(word, field) (((word) & VERBENA_REG_##field##_MASK) >> VERBENA_REG_##field##_SHIFT)
#define PUT(field, value) ((uint32_t)(value) << VERBENA_REG_##field##_SHIFT & VERBENA_REG_##field##_MASK)

#define FITS(value, field) ((uint64_t)(value) >> field##_WIDTH == 0)

/* Returns from the caller if a result is an error. */
#define TRY(call)                        \
    do {                                 \
        int result_ = (call);            \
        if (result_ < 0) return result_; \
    } while (0)

enum {
    DEFAULT_PATIENCE = 1000000,
    INDEX_MASK = (1 << VERBENA_INDEX_BITS) - 1,
    SMALL_PAGE_SHIFT = 12,
    HUGE_PAGE_SHIFT = 21,
    MULTICAST_QP = 0xffffff,
    ATOMIC_BYTES = 8
};

const char *verbena_error_name(int error)
{
#define NAME(code) case code: return #code
    switch (error) {
        NAME(VERBENA_OK);
        NAME(VERBENA_ERR_NO_DEVICE);
        NAME(VERBENA_ERR_VERSION);
        NAME(VERBENA_ERR_BUILD);
        NAME(VERBENA_ERR_TIMEOUT);
        NAME(VERBENA_ERR_ARGUMENT);
        NAME(VERBENA_ERR_ALIGNMENT);
        NAME(VERBENA_ERR_SIZE);
        NAME(VERBENA_ERR_IN_USE);
        NAME(VERBENA_ERR_STATE);
        NAME(VERBENA_ERR_FULL);
        NAME(VERBENA_ERR_UNSUPPORTED);
        NAME(VERBENA_ERR_REFUSED);
        NAME(VERBENA_ERR_LINK_DOWN);
        NAME(VERBENA_ERR_CORRUPT);
    }
#undef NAME
    return "not a verbena_error";
}

/* ---- Registers, memory and commands ---- */

static uint32_t load(const struct verbena_hca *hca, uint32_t offset)
{
    return hca->platform.read(hca->platform.user, offset);
}

static void store(const struct verbena_hca *hca, uint32_t offset, uint32_t value)
{
    hca->platform.write(hca->platform.user, offset, value);
}

static void to_device(const struct verbena_hca *hca, void *memory, size_t bytes)
{
    hca->platform.to_device(hca->platform.user, memory, bytes);
}

static void from_device(const struct verbena_hca *hca, void *memory, size_t bytes)
{
    hca->platform.from_device(hca->platform.user, memory, bytes);
}

static void clear(void *memory, size_t bytes)
{
    for (uint8_t *byte = (uint8_t *)memory; bytes; bytes--) *byte++ = 0;
}

static void copy(uint8_t *to, const uint8_t *from, size_t bytes)
{
    while (bytes--) *to++ = *from++;
}

static int check_memory(const struct verbena_memory *memory, uint64_t least, uint32_t alignment)
{
    if (memory->bytes < least) return VERBENA_ERR_SIZE;
    if (!memory->cpu) return VERBENA_ERR_ARGUMENT;
    return memory->bus & (alignment - 1) ? VERBENA_ERR_ALIGNMENT : VERBENA_OK;
}

/* Returns log2 of the ring's entries. */
static int check_ring(const struct verbena_memory *ring, uint32_t entry_bytes)
{
    TRY(check_memory(ring, 1, VERBENA_RING_ALIGNMENT));
    for (int log = VERBENA_MIN_RING_LOG; log <= VERBENA_MAX_RING_LOG; log++)
        if (ring->bytes == entry_bytes << log) return log;
    return VERBENA_ERR_SIZE;
}

/* Returns STATUS, all of whose fields are in its low half. */
static int await_idle(const struct verbena_hca *hca)
{
    for (uint32_t reads = 0; reads < hca->platform.patience; reads++) {
        uint32_t status = load(hca, VERBENA_REG_STATUS);
        if (status == UINT32_MAX) return VERBENA_ERR_NO_DEVICE; /* What PCIe reads from a card that has gone. */
        if (!GET(status, STATUS_BUSY)) return (int)(status & 0xffff);
    }
    return VERBENA_ERR_TIMEOUT;
}

/* Runs a command to its end, and returns STATUS. */
static int run(const struct verbena_hca *hca, enum verbena_command command, const uint8_t *record, uint32_t bytes)
{
    TRY(await_idle(hca)); /* One that timed out may still be running, and this one would be ignored. */
    for (uint32_t at = 0; at < bytes; at += 4)
        store(hca, VERBENA_REG_MAILBOX + at, (uint32_t)verbena_get_bits(record + at, 0, 32));
    store(hca, VERBENA_REG_COMMAND, (uint32_t)command);

    int status = await_idle(hca);
    TRY(status);
    switch (GET((uint32_t)status, STATUS_OUTCOME)) {
    case VERBENA_OUTCOME_OK: return status;
    case VERBENA_OUTCOME_BAD_TRANSITION: return VERBENA_ERR_STATE;
    case VERBENA_OUTCOME_WRONG_QP: return VERBENA_ERR_IN_USE;
    default: return VERBENA_ERR_REFUSED;
    }
}

/* ---- The HCA ---- */

static bool is_this_build(uint32_t build, uint32_t feature)
{
    return UINT32_C(1) << GET(build, BUILD_QPS_LOG) == VERBENA_PARAM_QPS &&
           UINT32_C(1) << GET(build, BUILD_CQS_LOG) == VERBENA_PARAM_CQS &&
           UINT32_C(1) << GET(build, BUILD_REGIONS_LOG) == VERBENA_PARAM_REGIONS &&
           UINT32_C(1) << GET(build, BUILD_WIDTH_LOG) == VERBENA_PARAM_WIDTH &&
           UINT32_C(1) << GET(feature, FEATURE_GIDS_LOG) == VERBENA_PARAM_GIDS &&
           GET(build, BUILD_LANES) == VERBENA_PARAM_LANES &&
           GET(feature, FEATURE_INFINIBAND) == VERBENA_PARAM_INFINIBAND &&
           GET(feature, FEATURE_REQUESTER) == VERBENA_PARAM_REQUESTER &&
           GET(feature, FEATURE_RESPONDER) == VERBENA_PARAM_RESPONDER &&
           GET(feature, FEATURE_ATOMICS) == VERBENA_PARAM_ATOMICS &&
           GET(feature, FEATURE_IPV6) == VERBENA_PARAM_IPV6;
}

int verbena_open(struct verbena_hca *hca, const struct verbena_platform *platform)
{
    struct verbena_platform given = *platform; /* It may be the HCA's own, from an earlier attempt. */
    if (!given.read || !given.write || !given.to_device || !given.from_device) return VERBENA_ERR_ARGUMENT;
    if (!given.patience) given.patience = DEFAULT_PATIENCE;
    clear(hca, sizeof *hca);
    hca->platform = given;

    if (load(hca, VERBENA_REG_ID) != VERBENA_MAGIC) return VERBENA_ERR_NO_DEVICE;
    uint32_t build = load(hca, VERBENA_REG_BUILD);
    if (GET(build, BUILD_VERSION) != VERBENA_MAP_VERSION) return VERBENA_ERR_VERSION;
    if (!is_this_build(build, load(hca, VERBENA_REG_FEATURE))) return VERBENA_ERR_BUILD;
    TRY(await_idle(hca));
    return VERBENA_OK;
}

static int64_t read_counter(const struct verbena_hca *hca, uint32_t first, uint32_t count, uint32_t counter)
{
    if (counter >= count) return VERBENA_ERR_ARGUMENT;
    return load(hca, first + 4 * counter);
}

int64_t verbena_read_counter(struct verbena_hca *hca, enum verbena_counter counter)
{
    return read_counter(hca, VERBENA_REG_COUNTER, VERBENA_REG_COUNTER_WORDS, (uint32_t)counter);
}

/* ---- The port ---- */

#if VERBENA_PARAM_INFINIBAND

int64_t verbena_read_port_counter(struct verbena_hca *hca, unsigned counter)
{
    return read_counter(hca, VERBENA_REG_PORT_COUNTER, VERBENA_REG_PORT_COUNTER_WORDS, counter);
}

static bool is_unicast(uint16_t lid)
{
    return lid && lid < VERBENA_FIRST_MULTICAST_LID;
}

static uint32_t move_port(const struct verbena_hca *hca, enum verbena_port_state state)
{
    store(hca, VERBENA_REG_PORT_MOVE, PUT(PORT_MOVE_STATE, state));
    return GET(load(hca, VERBENA_REG_PORT_STATUS), PORT_STATUS_STATE);
}

int verbena_activate(struct verbena_hca *hca, uint16_t lid)
{
    if (!is_unicast(lid)) return VERBENA_ERR_ARGUMENT;
    store(hca, VERBENA_REG_LID, PUT(LID_BASE, lid));
    move_port(hca, VERBENA_PORT_STATE_ARMED);
    bool active = move_port(hca, VERBENA_PORT_STATE_ACTIVE) == VERBENA_PORT_STATE_ACTIVE;
    return active ? VERBENA_OK : VERBENA_ERR_LINK_DOWN;
}

static int set_path(struct verbena_qp *qp, const struct verbena_connection *connection)
{
    if (!is_unicast(connection->peer_lid) || connection->sl >= VERBENA_SLS) return VERBENA_ERR_ARGUMENT;
    verbena_set(qp->record, VERBENA_QP_DLID, connection->peer_lid);
    verbena_set(qp->record, VERBENA_QP_SL, connection->sl);
    return VERBENA_OK;
}

#else

enum {
    FRAMING_IPV4 = 3,
    FRAMING_IPV6 = 4,
    LAST_VLAN = 4094,
    BLOCK_BYTES = 64,
    FRAME_BLOCKS = (4096 + 128) / BLOCK_BYTES,
    /* A lossy lane passes its limit by two frames, and by what the 32 cycles that it takes to notice can bring. */
    OVERSHOOT_BLOCKS = 2 * FRAME_BLOCKS + 64
};

int64_t verbena_read_port_counter(struct verbena_hca *hca, unsigned counter)
{
    return read_counter(hca, VERBENA_REG_LINK_COUNTER, VERBENA_REG_LINK_COUNTER_WORDS, counter);
}

struct verbena_gid verbena_ipv4(uint8_t a, uint8_t b, uint8_t c, uint8_t d)
{
    struct verbena_gid gid = {{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, a, b, c, d}};
    return gid;
}

/* The number that eight bytes of a GID spell. */
static uint64_t half(const uint8_t *bytes)
{
    uint64_t number = 0;
    for (int at = 0; at < 8; at++) number = number << 8 | bytes[at];
    return number;
}

static bool is_ipv4(const struct verbena_gid *gid)
{
    return half(gid->bytes) == 0 && half(gid->bytes + 8) >> 32 == 0xffff;
}

static bool is_unicast(uint64_t mac)
{
    return mac && FITS(mac, VERBENA_QP_DEST_MAC) && !(mac >> 40 & 1);
}

/* Writes may be posted. This returns once they have all taken effect. */
static int settle(const struct verbena_hca *hca)
{
    return load(hca, VERBENA_REG_ID) == VERBENA_MAGIC ? VERBENA_OK : VERBENA_ERR_NO_DEVICE;
}

int verbena_set_mac(struct verbena_hca *hca, uint64_t mac)
{
    if (!is_unicast(mac)) return VERBENA_ERR_ARGUMENT;
    store(hca, VERBENA_REG_MAC_LOW, (uint32_t)mac);
    store(hca, VERBENA_REG_MAC_HIGH, (uint32_t)(mac >> 32));
    return settle(hca);
}

int verbena_set_gid(struct verbena_hca *hca, unsigned index, struct verbena_gid gid, unsigned vlan)
{
    if (index >= VERBENA_PARAM_GIDS || vlan > LAST_VLAN) return VERBENA_ERR_ARGUMENT;
    if (!VERBENA_PARAM_IPV6 && !is_ipv4(&gid)) return VERBENA_ERR_UNSUPPORTED;

    uint8_t record[VERBENA_GID_BYTES] = {0};
    verbena_set(record, VERBENA_GID_INDEX, index);
    verbena_set(record, VERBENA_GID_VALID, 1);
    verbena_set(record, VERBENA_GID_FRAMING, is_ipv4(&gid) ? FRAMING_IPV4 : FRAMING_IPV6);
    verbena_set(record, VERBENA_GID_TAGGED, vlan != 0);
    verbena_set(record, VERBENA_GID_VID, vlan);
    verbena_set(record, VERBENA_GID_GID_1, half(gid.bytes));
    verbena_set(record, VERBENA_GID_GID_0, half(gid.bytes + 8));
    TRY(run(hca, VERBENA_COMMAND_SET_GID, record, sizeof record));
    return VERBENA_OK;
}

/* What both lanes can take beyond their limits is set aside. Each then has a quarter of the rest to itself, and
 * they share the other half. So whatever arrives, the lossless lane finds its headroom free. */
int verbena_set_lossless(struct verbena_hca *hca, unsigned priority, uint32_t headroom)
{
    const uint32_t lane = VERBENA_PARAM_LANES > 1;
    const uint32_t pool = UINT32_C(1024) * VERBENA_PARAM_RX_POOL_KIB / BLOCK_BYTES;
    if (priority >= VERBENA_PRIORITIES || !headroom) return VERBENA_ERR_ARGUMENT;
    uint32_t aside = (headroom - 1) / BLOCK_BYTES + 1 + lane * OVERSHOOT_BLOCKS;
    if (aside + 4 > pool) return VERBENA_ERR_SIZE;

    uint32_t quarter = (pool - aside) / 4;
    uint32_t resume = quarter / 2 < 2 * FRAME_BLOCKS ? quarter / 2 : 2 * FRAME_BLOCKS;
    store(hca, VERBENA_REG_BUFFER, PUT(BUFFER_SHARED, 2 * quarter) | PUT(BUFFER_RESUME, resume));
    for (uint32_t each = 0; each <= lane; each++)
        store(hca, VERBENA_REG_LANE_BUFFER + 4 * each,
              PUT(LANE_BUFFER_RESERVED, quarter) | PUT(LANE_BUFFER_ALPHA, VERBENA_ALPHA_ONE + 1));
    store(hca, VERBENA_REG_LANE_MAP, lane << 4 * priority);
    store(hca, VERBENA_REG_PRIORITY, PUT(PRIORITY_LOSSLESS, 1u << priority));
    return settle(hca);
}

static int set_path(struct verbena_qp *qp, const struct verbena_connection *connection)
{
    const uint8_t *gid = connection->peer_gid.bytes;
    if (!is_unicast(connection->peer_mac) || !(half(gid) | half(gid + 8)) ||
        connection->gid_index >= VERBENA_PARAM_GIDS)
        return VERBENA_ERR_ARGUMENT;

    /* A QP obeys the pauses of its lane, so that must be the lane of its packets' priority. */
    uint32_t priority = connection->traffic_class >> 5;
    verbena_set(qp->record, VERBENA_QP_LANE, load(qp->hca, VERBENA_REG_LANE_MAP) >> 4 * priority & 0xf);
    verbena_set(qp->record, VERBENA_QP_PCP, priority);
    verbena_set(qp->record, VERBENA_QP_TRAFFIC_CLASS, connection->traffic_class);
    verbena_set(qp->record, VERBENA_QP_HOP_LIMIT, connection->hop_limit);
    /* Switches choose among equal paths by the source port. */
    verbena_set(qp->record, VERBENA_QP_UDP_SPORT, 0xc000 | ((qp->number + connection->peer_qp) & 0x3fff));
    verbena_set(qp->record, VERBENA_QP_SGID_INDEX, connection->gid_index);
    verbena_set(qp->record, VERBENA_QP_DEST_MAC, connection->peer_mac);
    verbena_set(qp->record, VERBENA_QP_DEST_GID_1, half(gid));
    verbena_set(qp->record, VERBENA_QP_DEST_GID_0, half(gid + 8));
    return VERBENA_OK;
}

#endif

/* ---- Regions ---- */

static int fill_page_list(const struct verbena_hca *hca, const struct verbena_region_config *config)
{
    const unsigned shift = config->huge ? HUGE_PAGE_SHIFT : SMALL_PAGE_SHIFT;
    const uint32_t in_page = (UINT32_C(1) << shift) - 1, offset = (uint32_t)config->address & in_page;
    const uint64_t count = ((offset + config->length - 1) >> shift) + 1;
    const uint64_t lines = (count * VERBENA_PAGE_ENTRY_BYTES - 1) / VERBENA_PAGE_LINE_BYTES + 1;
    TRY(check_memory(&config->page_list, lines * VERBENA_PAGE_LINE_BYTES, VERBENA_PAGE_LINE_BYTES));
    if (config->pages && config->page_count < count) return VERBENA_ERR_SIZE;

    uint8_t *list = (uint8_t *)config->page_list.cpu;
    size_t bytes = (size_t)lines * VERBENA_PAGE_LINE_BYTES;
    clear(list, bytes);
    for (size_t page = 0; page < count; page++) {
        uint64_t bus = config->pages ? config->pages[page] : config->bus - offset + ((uint64_t)page << shift);
        if (bus & in_page) return VERBENA_ERR_ALIGNMENT;
        verbena_set_bits(list + page * VERBENA_PAGE_ENTRY_BYTES, 0, 64, bus);
    }
    to_device(hca, list, bytes);
    return VERBENA_OK;
}

int verbena_register(struct verbena_hca *hca, struct verbena_region *region,
                     const struct verbena_region_config *config)
{
    struct verbena_region **entry = &hca->regions[config->key % VERBENA_PARAM_REGIONS];
    if (!FITS(config->access, VERBENA_REGION_ACCESS) || !FITS(config->length, VERBENA_REGION_LENGTH) ||
        !config->length || config->length - 1 > UINT64_MAX - config->address)
        return VERBENA_ERR_ARGUMENT;
    if (*entry) return VERBENA_ERR_IN_USE;
    TRY(fill_page_list(hca, config));

    uint8_t record[VERBENA_REGION_BYTES] = {0};
    verbena_set(record, VERBENA_REGION_KEY, config->key);
    verbena_set(record, VERBENA_REGION_PD, config->pd);
    verbena_set(record, VERBENA_REGION_ACCESS, config->access);
    verbena_set(record, VERBENA_REGION_HUGE, config->huge);
    verbena_set(record, VERBENA_REGION_VALID, 1);
    verbena_set(record, VERBENA_REGION_START, config->address);
    verbena_set(record, VERBENA_REGION_LENGTH, config->length);
    verbena_set(record, VERBENA_REGION_PAGE_LIST, config->page_list.bus);
    TRY(run(hca, VERBENA_COMMAND_SET_REGION, record, sizeof record));

    *region = (struct verbena_region){.hca = hca, .key = config->key};
    *entry = region;
    return VERBENA_OK;
}

int verbena_deregister(struct verbena_region *region)
{
    if (!region->hca) return VERBENA_ERR_ARGUMENT;
    uint8_t record[VERBENA_REGION_BYTES] = {0};
    verbena_set(record, VERBENA_REGION_KEY, region->key);
    TRY(run(region->hca, VERBENA_COMMAND_SET_REGION, record, sizeof record));

    region->hca->regions[region->key % VERBENA_PARAM_REGIONS] = NULL;
    region->hca = NULL;
    return VERBENA_OK;
}

/* ---- Completion queues ---- */

int verbena_create_cq(struct verbena_hca *hca, struct verbena_cq *cq, uint32_t number, struct verbena_memory ring)
{
    if (number >= VERBENA_PARAM_CQS) return VERBENA_ERR_ARGUMENT;
    if (hca->cqs[number]) return VERBENA_ERR_IN_USE;
    int log = check_ring(&ring, VERBENA_CQE_BYTES);
    TRY(log);
    clear(ring.cpu, ring.bytes);
    to_device(hca, ring.cpu, ring.bytes);

    uint8_t record[VERBENA_CQ_BYTES] = {0};
    verbena_set(record, VERBENA_CQ_CQN, number);
    verbena_set(record, VERBENA_CQ_SIZE_LOG, (unsigned)log);
    verbena_set(record, VERBENA_CQ_VALID, 1);
    verbena_set(record, VERBENA_CQ_RING, ring.bus);
    TRY(run(hca, VERBENA_COMMAND_SET_CQ, record, sizeof record));

    *cq = (struct verbena_cq){
        .hca = hca, .number = number, .entries = UINT32_C(1) << log, .ring = (uint8_t *)ring.cpu};
    hca->cqs[number] = cq;
    return VERBENA_OK;
}

int verbena_destroy_cq(struct verbena_cq *cq)
{
    if (!cq->hca) return VERBENA_ERR_ARGUMENT;
    if (cq->users) return VERBENA_ERR_IN_USE;
    uint8_t record[VERBENA_CQ_BYTES] = {0};
    verbena_set(record, VERBENA_CQ_CQN, cq->number);
    TRY(run(cq->hca, VERBENA_COMMAND_SET_CQ, record, sizeof record));

    cq->hca->cqs[cq->number] = NULL;
    cq->hca = NULL;
    return VERBENA_OK;
}

/* The CQ's entry at a position that counts from its creation, or NULL if the HCA has yet to write it. */
static uint8_t *written_entry(const struct verbena_cq *cq, uint64_t position)
{
    uint8_t *entry = cq->ring + (size_t)(position & (cq->entries - 1)) * VERBENA_CQE_BYTES;
    from_device(cq->hca, entry, VERBENA_CQE_BYTES);
    const volatile uint8_t *last = entry + VERBENA_CQE_PHASE_SHIFT / 8;
    bool phase = *last >> VERBENA_CQE_PHASE_SHIFT % 8 & 1, odd_pass = position & cq->entries;
    return phase != odd_pass ? entry : NULL;
}

/* The position after all that has been written. */
static uint64_t end_of(const struct verbena_cq *cq)
{
    uint64_t position = cq->taken;
    while (position - cq->taken < cq->entries && written_entry(cq, position)) position++;
    return position;
}

static struct verbena_qp *find_qp(const struct verbena_hca *hca, uint32_t number)
{
    struct verbena_qp *qp = hca->qps[number % VERBENA_PARAM_QPS];
    return qp && qp->number == number ? qp : NULL;
}

/* Frees the work that the CQ's next entry finishes. Returns 1, or 0 if the entry is of a QP that has gone. */
static int complete(const struct verbena_cq *cq, const uint8_t *entry, struct verbena_completion *completion)
{
    struct verbena_qp *qp = find_qp(cq->hca, (uint32_t)verbena_get(entry, VERBENA_CQE_QPN));
    if (!qp) return 0;
    bool receive = verbena_get(entry, VERBENA_CQE_RECEIVE);
    struct verbena_work_ring *ring = receive ? &qp->receives : &qp->sends;
    if (ring->cq != cq || cq->taken < ring->first_completion) return 0; /* An earlier QP had the number. */

    uint32_t skipped = ((uint32_t)verbena_get(entry, VERBENA_CQE_INDEX) - ring->finished) & INDEX_MASK;
    if (skipped >= ring->posted - ring->finished) return VERBENA_ERR_CORRUPT;
    *completion = (struct verbena_completion){
        .qp = qp,
        .receive = receive,
        .index = ring->finished + skipped,
        .status = (enum verbena_wc_status)verbena_get(entry, VERBENA_CQE_STATUS),
        .opcode = (enum verbena_wc_opcode)verbena_get(entry, VERBENA_CQE_OPCODE),
        .length = (uint32_t)verbena_get(entry, VERBENA_CQE_BYTE_LEN),
        .has_immediate = verbena_get(entry, VERBENA_CQE_WITH_IMM),
        .immediate = (uint32_t)verbena_get(entry, VERBENA_CQE_IMM),
    };
    ring->finished += skipped + 1;
    return 1;
}

static void ring_cq(const struct verbena_cq *cq, uint32_t doorbell)
{
    store(cq->hca, doorbell, PUT(CQ_DOORBELL_CQN, cq->number) | PUT(CQ_DOORBELL_INDEX, cq->taken));
}

int verbena_poll(struct verbena_cq *cq, struct verbena_completion *completions, int most)
{
    if (!cq->hca || most < 0) return VERBENA_ERR_ARGUMENT;
    const uint64_t start = cq->taken;
    int count = 0;
    while (count >= 0 && count < most && cq->taken - start < cq->entries) {
        uint8_t *entry = written_entry(cq, cq->taken);
        if (!entry) break;
        from_device(cq->hca, entry, VERBENA_CQE_BYTES); /* The rest must not be read before the phase. */
        int found = complete(cq, entry, &completions[count]);
        if (found < 0 && count) break; /* The next call reports it, so that the good ones are not lost. */
        count += found;
        cq->taken++;
    }
    if (cq->taken != start) {
        from_device(cq->hca, cq->ring, VERBENA_CQE_BYTES); /* Nor may an entry be read after it is given back. */
        ring_cq(cq, VERBENA_REG_CQ_DOORBELL);
    }
    return count;
}

int verbena_arm(struct verbena_cq *cq, bool solicited_only)
{
    if (!cq->hca) return VERBENA_ERR_ARGUMENT;
    ring_cq(cq, solicited_only ? VERBENA_REG_CQ_ARM_SOLICITED : VERBENA_REG_CQ_ARM);
    return VERBENA_OK;
}

/* ---- Queue pairs ---- */

static int move(struct verbena_qp *qp, enum verbena_qp_state state)
{
    if (!qp->hca) return VERBENA_ERR_ARGUMENT;
    verbena_set(qp->record, VERBENA_QP_STATE, (unsigned)state);
    TRY(run(qp->hca, VERBENA_COMMAND_MODIFY_QP, qp->record, sizeof qp->record));
    qp->may_send = state == VERBENA_QP_STATE_RTS || state == VERBENA_QP_STATE_ERR;
    return VERBENA_OK;
}

/* Returns log2 of the size to tell the HCA. It never reads a ring that is left out, since no doorbell rings. */
static int make_work_ring(const struct verbena_hca *hca, struct verbena_work_ring *ring,
                          const struct verbena_memory *memory, struct verbena_cq *cq)
{
    if (!cq || cq->hca != hca) return VERBENA_ERR_ARGUMENT;
    ring->cq = cq;
    ring->first_completion = end_of(cq);
    if (!memory->bytes) return VERBENA_MIN_RING_LOG;
    int log = check_ring(memory, VERBENA_SLOT_BYTES);
    TRY(log);
    ring->slots = (uint8_t *)memory->cpu;
    ring->entries = UINT32_C(1) << log;
    return log;
}

int verbena_create_qp(struct verbena_hca *hca, struct verbena_qp *qp, const struct verbena_qp_config *config)
{
    struct verbena_qp **entry = &hca->qps[config->number % VERBENA_PARAM_QPS];
    if (config->number < 2 || config->number >= MULTICAST_QP || !FITS(config->access, VERBENA_QP_ACCESS))
        return VERBENA_ERR_ARGUMENT;
    if (*entry) return VERBENA_ERR_IN_USE;

    struct verbena_qp made = {.hca = hca, .number = config->number, .unreliable = config->unreliable};
    int send_log = make_work_ring(hca, &made.sends, &config->send_ring, config->send_cq);
    int receive_log = make_work_ring(hca, &made.receives, &config->receive_ring, config->receive_cq);
    TRY(send_log);
    TRY(receive_log);
    if (config->access & (VERBENA_ACCESS_REMOTE_READ | VERBENA_ACCESS_REMOTE_ATOMIC)) {
        TRY(check_memory(&config->reply_ring, VERBENA_REPLY_RING_BYTES, VERBENA_RING_ALIGNMENT));
        /* Only the HCA uses it, but a dirty line of the cache could land on it later. */
        to_device(hca, config->reply_ring.cpu, VERBENA_REPLY_RING_BYTES);
    }

    verbena_set(made.record, VERBENA_QP_QPN, config->number);
    verbena_set(made.record, VERBENA_QP_TYPE, config->unreliable ? VERBENA_QP_TYPE_UC : VERBENA_QP_TYPE_RC);
    verbena_set(made.record, VERBENA_QP_PD, config->pd);
    verbena_set(made.record, VERBENA_QP_RECV_PD, config->pd);
    verbena_set(made.record, VERBENA_QP_ACCESS, config->access);
    verbena_set(made.record, VERBENA_QP_SEND_CQ, config->send_cq->number);
    verbena_set(made.record, VERBENA_QP_RECV_CQ, config->receive_cq->number);
    verbena_set(made.record, VERBENA_QP_SQ_LOG, (unsigned)send_log);
    verbena_set(made.record, VERBENA_QP_RQ_LOG, (unsigned)receive_log);
    verbena_set(made.record, VERBENA_QP_SQ_RING, config->send_ring.bus);
    verbena_set(made.record, VERBENA_QP_RQ_RING, config->receive_ring.bus);
    verbena_set(made.record, VERBENA_QP_REPLY_RING, config->reply_ring.bus);
    TRY(move(&made, VERBENA_QP_STATE_INIT));

    config->send_cq->users++;
    config->receive_cq->users++;
    *qp = made;
    *entry = qp;
    return VERBENA_OK;
}

struct verbena_connection verbena_default_connection(void)
{
    return (struct verbena_connection){
#if !VERBENA_PARAM_INFINIBAND
        .hop_limit = 64,
#endif
        .mtu = 1024,
        .pkey = 0xffff,
        .reads_out = 16,
        .reads_in = 16,
        .timeout = 14,
        .retries = 7,
        .rnr_timer = 12,
        .rnr_retries = 7,
    };
}

/* 0 if it is not an MTU. */
static unsigned mtu_code(unsigned bytes)
{
    unsigned code = 5;
    while (code && bytes != 128u << code) code--;
    return code;
}

static bool is_in_range(const struct verbena_connection *connection)
{
    return connection->peer_qp >= 2 && connection->peer_qp < MULTICAST_QP &&
           mtu_code(connection->mtu) && (connection->pkey & 0x7fff) &&
           FITS(connection->send_psn, VERBENA_QP_SQ_PSN) && FITS(connection->receive_psn, VERBENA_QP_RQ_PSN) &&
           connection->reads_out <= VERBENA_MAX_READ_DEPTH && connection->reads_in <= VERBENA_MAX_READ_DEPTH &&
           FITS(connection->timeout, VERBENA_QP_TIMEOUT) && FITS(connection->retries, VERBENA_QP_RETRY_CNT) &&
           FITS(connection->rnr_timer, VERBENA_QP_MIN_RNR_TIMER) &&
           FITS(connection->rnr_retries, VERBENA_QP_RNR_RETRY);
}

int verbena_connect(struct verbena_qp *qp, const struct verbena_connection *connection)
{
    if (!qp->hca || !is_in_range(connection)) return VERBENA_ERR_ARGUMENT;
    TRY(set_path(qp, connection));
    verbena_set(qp->record, VERBENA_QP_DEST_QPN, connection->peer_qp);
    verbena_set(qp->record, VERBENA_QP_SQ_PSN, connection->send_psn);
    verbena_set(qp->record, VERBENA_QP_RQ_PSN, connection->receive_psn);
    verbena_set(qp->record, VERBENA_QP_MTU, mtu_code(connection->mtu));
    verbena_set(qp->record, VERBENA_QP_PKEY, connection->pkey);
    verbena_set(qp->record, VERBENA_QP_MAX_RD_ATOMIC, connection->reads_out);
    verbena_set(qp->record, VERBENA_QP_MAX_DEST_RD_ATOMIC, connection->reads_in);
    verbena_set(qp->record, VERBENA_QP_TIMEOUT, connection->timeout);
    verbena_set(qp->record, VERBENA_QP_RETRY_CNT, connection->retries);
    verbena_set(qp->record, VERBENA_QP_MIN_RNR_TIMER, connection->rnr_timer);
    verbena_set(qp->record, VERBENA_QP_RNR_RETRY, connection->rnr_retries);
    TRY(move(qp, VERBENA_QP_STATE_RTR));
    return move(qp, VERBENA_QP_STATE_RTS);
}

int verbena_flush(struct verbena_qp *qp)
{
    return move(qp, VERBENA_QP_STATE_ERR);
}

int verbena_destroy_qp(struct verbena_qp *qp)
{
    TRY(move(qp, VERBENA_QP_STATE_RESET));
    qp->sends.cq->users--;
    qp->receives.cq->users--;
    qp->hca->qps[qp->number % VERBENA_PARAM_QPS] = NULL;
    qp->hca = NULL;
    return VERBENA_OK;
}

int verbena_query(struct verbena_qp *qp, enum verbena_cause *cause)
{
    if (!qp->hca) return VERBENA_ERR_ARGUMENT;
    int status = run(qp->hca, VERBENA_COMMAND_QUERY_QP, qp->record, 4); /* The first word has its number. */
    TRY(status);
    if (cause) *cause = (enum verbena_cause)GET((uint32_t)status, STATUS_CAUSE);
    return (int)GET((uint32_t)status, STATUS_STATE);
}

/* ---- Work requests ---- */

static int check_room(const struct verbena_work_ring *ring, size_t count)
{
    if (count > ring->entries) return VERBENA_ERR_SIZE; /* No polling would ever make room. */
    return count > ring->entries - (ring->posted - ring->finished) ? VERBENA_ERR_FULL : VERBENA_OK;
}

/* The slot is built elsewhere and copied, since the ring may be uncached and slow to read. */
static void push(const struct verbena_qp *qp, struct verbena_work_ring *ring, const uint8_t *request)
{
    uint8_t *slot = ring->slots + (size_t)(ring->posted++ & (ring->entries - 1)) * VERBENA_SLOT_BYTES;
    copy(slot, request, VERBENA_SLOT_BYTES);
    to_device(qp->hca, slot, VERBENA_SLOT_BYTES);
}

static void ring_qp(const struct verbena_qp *qp, uint32_t doorbells, const struct verbena_work_ring *ring)
{
    store(qp->hca, doorbells + 4 * (qp->number >> VERBENA_REG_SEND_DOORBELL_QPN_LOW_WIDTH),
          PUT(SEND_DOORBELL_QPN_LOW, qp->number) | PUT(SEND_DOORBELL_INDEX, ring->posted));
}

/* The HCA would refuse these too, but at the cost of the connection. */
static int check_send(const struct verbena_qp *qp, const struct verbena_send *send)
{
    if (send->local.length > UINT32_C(1) << 31) return VERBENA_ERR_ARGUMENT;
    switch (send->opcode) {
    case VERBENA_WR_OPCODE_SEND:
    case VERBENA_WR_OPCODE_SEND_WITH_IMM:
    case VERBENA_WR_OPCODE_RDMA_WRITE:
    case VERBENA_WR_OPCODE_RDMA_WRITE_WITH_IMM:
        return VERBENA_OK;
    case VERBENA_WR_OPCODE_RDMA_READ:
        return qp->unreliable ? VERBENA_ERR_UNSUPPORTED : VERBENA_OK;
    case VERBENA_WR_OPCODE_ATOMIC_CMP_AND_SWP:
    case VERBENA_WR_OPCODE_ATOMIC_FETCH_AND_ADD:
        if (qp->unreliable || !VERBENA_PARAM_ATOMICS) return VERBENA_ERR_UNSUPPORTED;
        if (send->local.length != ATOMIC_BYTES) return VERBENA_ERR_ARGUMENT;
        return send->remote_address % ATOMIC_BYTES ? VERBENA_ERR_ALIGNMENT : VERBENA_OK;
    default:
        return VERBENA_ERR_UNSUPPORTED;
    }
}

int verbena_post_send(struct verbena_qp *qp, const struct verbena_send *sends, size_t count)
{
    if (!VERBENA_PARAM_REQUESTER) return VERBENA_ERR_UNSUPPORTED;
    if (!qp->hca) return VERBENA_ERR_ARGUMENT;
    if (!qp->may_send) return VERBENA_ERR_STATE;
    TRY(check_room(&qp->sends, count));
    for (size_t each = 0; each < count; each++) TRY(check_send(qp, &sends[each]));

    for (size_t each = 0; each < count; each++) {
        const struct verbena_send *send = &sends[each];
        uint8_t wqe[VERBENA_SLOT_BYTES] = {0};
        verbena_set(wqe, VERBENA_SEND_WQE_OPCODE, (unsigned)send->opcode);
        verbena_set(wqe, VERBENA_SEND_WQE_SIGNALED, !send->unsignaled);
        verbena_set(wqe, VERBENA_SEND_WQE_SOLICITED, send->solicited);
        verbena_set(wqe, VERBENA_SEND_WQE_FENCE, send->fence);
        verbena_set(wqe, VERBENA_SEND_WQE_IMM, send->immediate);
        verbena_set(wqe, VERBENA_SEND_WQE_REMOTE_ADDRESS, send->remote_address);
        verbena_set(wqe, VERBENA_SEND_WQE_RKEY, send->remote_key);
        verbena_set(wqe, VERBENA_SEND_WQE_SWAP_ADD, send->swap_or_add);
        verbena_set(wqe, VERBENA_SEND_WQE_COMPARE, send->compare);
        verbena_set(wqe, VERBENA_SEND_WQE_ADDRESS, send->local.address);
        verbena_set(wqe, VERBENA_SEND_WQE_LENGTH, send->local.length);
        verbena_set(wqe, VERBENA_SEND_WQE_LKEY, send->local.key);
        push(qp, &qp->sends, wqe);
    }
    if (count) ring_qp(qp, VERBENA_REG_SEND_DOORBELL, &qp->sends);
    return VERBENA_OK;
}

int verbena_post_receive(struct verbena_qp *qp, const struct verbena_buffer *buffers, size_t count)
{
    if (!VERBENA_PARAM_RESPONDER) return VERBENA_ERR_UNSUPPORTED;
    if (!qp->hca) return VERBENA_ERR_ARGUMENT;
    TRY(check_room(&qp->receives, count));

    for (size_t each = 0; each < count; each++) {
        uint8_t wqe[VERBENA_SLOT_BYTES] = {0};
        verbena_set(wqe, VERBENA_SGE_ADDRESS, buffers[each].address);
        verbena_set(wqe, VERBENA_SGE_LENGTH, buffers[each].length);
        verbena_set(wqe, VERBENA_SGE_LKEY, buffers[each].key);
        push(qp, &qp->receives, wqe);
    }
    if (count) ring_qp(qp, VERBENA_REG_RECV_DOORBELL, &qp->receives);
    return VERBENA_OK;
}

/* ---- Events ---- */

int verbena_next_event(struct verbena_hca *hca, struct verbena_event *event)
{
    uint32_t word = load(hca, VERBENA_REG_EVENT), number = GET(word, EVENT_NUMBER);
    if (word == UINT32_MAX) return VERBENA_ERR_NO_DEVICE;
    if (!GET(word, EVENT_VALID)) return 0;

    *event = (struct verbena_event){
        .kind = (enum verbena_event_kind)GET(word, EVENT_KIND),
        .cause = (enum verbena_cause)GET(word, EVENT_CAUSE),
    };
    if (event->kind == VERBENA_EVENT_KIND_COMPLETION)
        event->cq = hca->cqs[number % VERBENA_PARAM_CQS];
    else
        event->qp = find_qp(hca, number);
    return 1;
}
