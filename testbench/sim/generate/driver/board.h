/* What verbena_example.c asks of a board, and a finer sleep. Simulated time passes in sleeps and register reads. */
#include "verbena_driver.h"

extern const struct verbena_platform board_platform;
struct verbena_memory board_dma_memory(size_t bytes);
void board_sleep_us(unsigned microseconds);
void board_sleep_ns(unsigned nanoseconds);
void board_print(const char *line);
