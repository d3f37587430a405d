/* A board whose HCA is simulated by the process at the other end of stdin and stdout: see carrier.py.
 *
 * DMA memory exists twice, as behind a cache that DMA does not see. The CPU's copy is on the heap, where the
 * address sanitizer guards it, and only the two hooks move whole lines between it and the HCA's.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "board.h"

enum { LINE_BYTES = 64, MOST_BLOCKS = 64 };

static struct verbena_memory blocks[MOST_BLOCKS];
static unsigned block_count;

static void give_up(const char *why)
{
    fprintf(stderr, "board: %s\n", why);
    exit(2);
}

static uint64_t answer(void)
{
    uint64_t number;
    if (fflush(stdout) || scanf("%" SCNu64 "%*c", &number) != 1) give_up("the simulator has gone");
    return number;
}

static uint32_t read_register(void *user, uint32_t offset)
{
    (void)user;
    printf("read %" PRIu32 "\n", offset);
    return (uint32_t)answer();
}

static void write_register(void *user, uint32_t offset, uint32_t value)
{
    (void)user;
    printf("write %" PRIu32 " %" PRIu32 "\n", offset, value);
}

/* Names the lines that hold some bytes, which it widens to them. */
static void announce(const char *verb, void **memory, size_t *bytes)
{
    for (unsigned block = 0; block < block_count; block++) {
        size_t start = (uintptr_t)*memory - (uintptr_t)blocks[block].cpu, size = blocks[block].bytes;
        if (start >= size || *bytes > size - start) continue;
        size_t end = (start + *bytes + LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES;
        start -= start % LINE_BYTES;
        *memory = (char *)blocks[block].cpu + start;
        *bytes = (end < size ? end : size) - start;
        printf("%s %u %zu %zu\n", verb, block, start, *bytes);
        return;
    }
    give_up("a hook was given bytes that are not DMA memory");
}

static void to_device(void *user, void *memory, size_t bytes)
{
    (void)user;
    announce("store", &memory, &bytes);
    fwrite(memory, 1, bytes, stdout);
}

static void from_device(void *user, void *memory, size_t bytes)
{
    (void)user;
    announce("load", &memory, &bytes);
    if (fflush(stdout) || fread(memory, 1, bytes, stdin) != bytes) give_up("the simulator has gone");
}

const struct verbena_platform board_platform = {
    .read = read_register, .write = write_register, .to_device = to_device, .from_device = from_device};

struct verbena_memory board_dma_memory(size_t bytes)
{
    void *cpu = malloc(bytes);
    if (!cpu || block_count == MOST_BLOCKS) give_up("no more DMA memory");
    memset(cpu, 0xff, bytes);
    printf("allocate %zu\n", bytes);
    return blocks[block_count++] = (struct verbena_memory){.cpu = cpu, .bus = answer(), .bytes = bytes};
}

void board_sleep_ns(unsigned nanoseconds)
{
    printf("sleep %u\n", nanoseconds);
}

void board_sleep_us(unsigned microseconds)
{
    board_sleep_ns(1000 * microseconds);
}

void board_print(const char *line)
{
    printf("print %zu\n%s", strlen(line), line);
}
