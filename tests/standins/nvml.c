/* A libnvidia-ml.so.1 for machines without a card, so that tests drive the real pynvml.
 * Every call reads the file named by $NVML_STATE afresh. Its lines:
 *   init CODE                  what nvmlInit returns
 *   card TOTAL FREE CODE NAME  in MiB, with nothing running; CODE is returned for its handle
 *   process CARD PID MIB SHOWN holds memory for as long as PID lives; SHOWN=0 hides the amount, as WSL2 does
 *   driver CUDA VERSION        such as: driver 13000 580.95.05
 */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, INSUFFICIENT_SIZE = 7, LIMIT = 64 };
typedef unsigned long long bytes;
struct memory { bytes total, free, used; };
struct listed { unsigned pid; bytes used; unsigned gpu_instance, compute_instance; };
struct card { long total, free; int code; char name[64]; };
struct process { int card, pid; long mib; int shown; };

static struct card cards[LIMIT];
static struct process processes[LIMIT];
static int card_count, process_count, init_code, cuda;
static char driver[32];

static void read_state(void) {
    char line[256];
    FILE *file = fopen(getenv("NVML_STATE"), "r");
    card_count = process_count = init_code = 0;
    while (file && card_count < LIMIT && process_count < LIMIT && fgets(line, sizeof line, file)) {
        struct card *c = &cards[card_count];
        struct process *p = &processes[process_count];
        sscanf(line, "init %d", &init_code);
        sscanf(line, "driver %d %31s", &cuda, driver);
        if (sscanf(line, "card %ld %ld %d %63[^\n]", &c->total, &c->free, &c->code, c->name) == 4) card_count++;
        if (sscanf(line, "process %d %d %ld %d", &p->card, &p->pid, &p->mib, &p->shown) == 4
            && (kill(p->pid, 0) == 0 || errno == EPERM)) {
            cards[p->card].free -= p->mib;
            process_count++;
        }
    }
    if (file) fclose(file);
}

int nvmlInitWithFlags(unsigned flags) { read_state(); return init_code; }
int nvmlShutdown(void) { return SUCCESS; }
const char *nvmlErrorString(int code) { return "stand-in"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { snprintf(out, size, "%s", driver); return SUCCESS; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { *out = cuda; return SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *out) { read_state(); *out = card_count; return SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **out) {
    if (index >= (unsigned)card_count) return INVALID_ARGUMENT;
    *out = &cards[index];
    return cards[index].code;
}

int nvmlDeviceGetName(struct card *c, char *out, unsigned size) { snprintf(out, size, "%s", c->name); return SUCCESS; }

int nvmlDeviceGetUUID(struct card *c, char *out, unsigned size) {
    snprintf(out, size, "GPU-c1ab%04d-0000-0000-0000-000000000000", (int)(c - cards));
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(struct card *c, struct memory *out) {
    read_state();
    bytes free = c->free > 0 ? c->free : 0;
    *out = (struct memory){(bytes)c->total << 20, free << 20, (c->total - free) << 20};
    return SUCCESS;
}

#ifndef WITHOUT_PROCESS_LIST
int nvmlDeviceGetPowerUsage(struct card *c, unsigned *milliwatts) { *milliwatts = 287500; return SUCCESS; }
int nvmlDeviceGetTemperature(struct card *c, int sensor, unsigned *out) { *out = 64; return SUCCESS; }

int nvmlDeviceGetComputeRunningProcesses_v3(struct card *c, unsigned *count, struct listed *out) {
    unsigned room = *count;
    *count = 0;
    for (struct process *p = processes; p < processes + process_count; p++) {
        if (p->card != c - cards) continue;
        if (*count < room) out[*count] = (struct listed){p->pid, p->shown ? (bytes)p->mib << 20 : ~0ULL, ~0u, ~0u};
        ++*count;
    }
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(struct card *c, unsigned *count, struct listed *out) {
    *count = 0;
    return SUCCESS;
}
#endif
