/* What the scenes share. Each is a function that `scenes NAME [OPTION...]` runs, and test_driver.py plays its peer. */
#include <string.h>

#include "board.h"

#define EQUAL(found, wanted) expect_equal((int64_t)(found), (int64_t)(wanted), #found, __FILE__, __LINE__)
#define OK(call) EQUAL(call, VERBENA_OK)

enum { OWN_QP = 0xabcd11, OWN_KEY = 0x7eed0005, PEER_QP = 0x123422, PEER_KEY = 0x2222, PEER_ADDRESS = 0x20000 };
enum { PD = 0x1234, ENTRIES = 16, EVERYTHING = 15 };
#define OWN_ADDRESS UINT64_C(0xfedc000012345000)

/* One QP with a CQ for both its rings. */
struct end {
    struct verbena_cq cq;
    struct verbena_qp qp;
    struct verbena_qp_config config;
};

extern struct verbena_hca hca;
extern struct verbena_region region;

void expect_equal(int64_t found, int64_t wanted, const char *what, const char *file, int line);
bool option(const char *name);

void open_port(void);
/* Contiguous memory as `region`, from OWN_ADDRESS on. */
struct verbena_memory register_memory(size_t bytes);
struct verbena_buffer buffer(uint32_t offset, uint32_t length);

void make_end(struct end *end, uint32_t number, unsigned access, unsigned entries);
struct verbena_connection to_peer(void);
/* Two QPs of this HCA. */
void join(struct end *a, struct end *b);

struct verbena_completion next_completion(struct end *end);
void expect_completion(struct end *end, bool receive, uint32_t index, enum verbena_wc_status status);
void expect_silence(struct end *end);

void operations(void), huge_pages(void), lossless(void), window(void);
void full_rings(void), wrap(void), failures(void), events(void);
void bad_device(void), bad_arguments(void), left_out(void), link_down(void);
