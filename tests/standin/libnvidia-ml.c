/* A stand-in for libnvidia-ml.so.1 and nvml.dll. It lists GPUs in PCI order, whatever
 * CUDA_VISIBLE_DEVICES says. */
#include "machine.h"

#include <sys/stat.h>

enum {
    UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7, TIMEOUT = 10, RESET_REQUIRED = 16,
};

typedef struct { int gpu, slice; } Handle;
typedef struct { unsigned long long total, free, used; } Memory;
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;
typedef struct {
    char legacy_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char id[32];
} Pci;
typedef struct {
    unsigned id, scope;
    long long timestamp, latency;
    int type, status;
    union { unsigned value; unsigned long long widest; };
} Field;

typedef struct { Handle *device; unsigned long long type, data; unsigned gpu_instance, compute_instance; } Event;
typedef struct { struct { long since; const char *xids; } gpus[MOST_GPUS]; } EventSet;

static Handle handles[MOST_GPUS][MOST_SLICES + 1];
static int initialised;
static long started;

static FILE *open_log(void) {
    char path[LONGEST_PATH];
    snprintf(path, sizeof path, "%s/calls", folder);
    return fopen(path, "r");
}

static long end_of_log(void) {
    struct stat status;
    FILE *log = open_log();
    fstat(fileno(log), &status);
    fclose(log);
    return status.st_size;
}

/* Says whether any process has launched a kernel on a GPU, since that place in the log of calls. */
static int has_launched(int gpu, long since) {
    char line[256], wanted[64];
    int found = 0;
    FILE *log = open_log();
    snprintf(wanted, sizeof wanted, " %d cuLaunchKernel", gpu);
    fseek(log, since, SEEK_SET);
    while (!found && fgets(line, sizeof line, log)) found = strstr(line, wanted) != NULL;
    fclose(log);
    return found;
}

/* A setting that load may have changed. Only the clocks recover afterwards. */
static long long current(int gpu, const char *name) {
    char loaded[64];
    unsigned pids[256];
    snprintf(loaded, sizeof loaded, "loaded.%s", name);
    int applies = text(gpu, loaded) && has_launched(gpu, started);
    if (applies && !strcmp(name, "throttle")) applies = holders(gpu, pids);
    return number(gpu, applies ? loaded : name);
}

#define ON(handle) \
    if (!initialised) return UNINITIALIZED; \
    if (!handle) return INVALID_ARGUMENT; \
    int gpu = handle->gpu; \
    ENTER(gpu)
#define ON_WHOLE(handle) ON(handle); if (handle->slice != WHOLE) return INVALID_ARGUMENT
#define ON_SOUND(handle) ON_WHOLE(handle); if (number(gpu, "needs_reset")) return RESET_REQUIRED
/* A card that lacks the setting does not support the query. */
#define GIVE(out, setting) \
    if (!text(gpu, setting)) return NOT_SUPPORTED; \
    *out = current(gpu, setting); \
    return 0

static Handle *handle_of(int gpu, int slice) {
    handles[gpu][slice + 1] = (Handle){gpu, slice};
    return &handles[gpu][slice + 1];
}

int nvmlInitWithFlags(unsigned flags) {
    ENTER(HOST);
    initialised = 1;
    started = end_of_log();
    return flags > 3 ? INVALID_ARGUMENT : 0;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int error) { return error == 15 ? "GPU is lost" : "Unknown Error"; }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
    if (!initialised) return UNINITIALIZED;
    ENTER(HOST);
    snprintf(version, size, "%s", text(HOST, "driver"));
    return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    if (!initialised) return UNINITIALIZED;
    ENTER(HOST);
    *count = number(HOST, "gpus");
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle **handle) {
    if (!initialised) return UNINITIALIZED;
    if (index >= number(HOST, "gpus")) return INVALID_ARGUMENT;
    ENTER(index);
    if (number(index, "lost")) return number(index, "lost");
    if (number(index, "denied")) return NO_PERMISSION;
    *handle = handle_of(index, WHOLE);
    return 0;
}

int nvmlDeviceGetName(Handle *handle, char *name, unsigned size) {
    ON(handle);
    write_name(name, size, gpu, handle->slice);
    return 0;
}

int nvmlDeviceGetUUID(Handle *handle, char *uuid, unsigned size) {
    ON(handle);
    write_uuid(uuid, size, gpu, handle->slice);
    return 0;
}

int nvmlDeviceGetPciInfo_v3(Handle *handle, Pci *pci) {
    ON_WHOLE(handle);
    *pci = (Pci){.bus = bus_of(gpu), .device_id = 0x233010de};
    snprintf(pci->legacy_id, sizeof pci->legacy_id, "0000:%02X:00.0", pci->bus & 255);
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", pci->bus);
    return 0;
}

int nvmlDeviceGetCudaComputeCapability(Handle *handle, int *major, int *minor) {
    ON_WHOLE(handle);
    *major = number(gpu, "major");
    *minor = number(gpu, "minor");
    return 0;
}

/* A GPU in MIG mode tells an ordinary user of its slices only. */
static int is_divided(Handle *handle) { return handle->slice == WHOLE && text(handle->gpu, "mig"); }

int nvmlDeviceGetMemoryInfo(Handle *handle, Memory *memory) {
    ON(handle);
    if (number(gpu, "unified")) return NOT_SUPPORTED;
    if (is_divided(handle)) return NO_PERMISSION;
    unsigned long long total = number(gpu, "memory"), used = number(gpu, "memory_used");
    *memory = (Memory){total, total - used, used};
    return 0;
}

static int list_processes(Handle *handle, unsigned *count, Process *processes) {
    unsigned pids[256], room = *count;
    if (is_divided(handle)) return NO_PERMISSION;
    *count = holders(handle->gpu, pids);
    if (*count > room) return INSUFFICIENT_SIZE;
    for (unsigned n = 0; n < *count; n++) {
        /* From inside a container, NVML gives the host's process ids. */
        unsigned pid = pids[n] + number(HOST, "pid_offset");
        processes[n] = (Process){pid, number(handle->gpu, "process_memory"), 0xffffffff, 0xffffffff};
    }
    return 0;
}

#if CUDA >= 11010
int nvmlDeviceGetComputeRunningProcesses_v2(Handle *handle, unsigned *count, Process *processes) {
    ON(handle);
    return list_processes(handle, count, processes);
}
#endif

#if CUDA >= 11060
int nvmlDeviceGetComputeRunningProcesses_v3(Handle *handle, unsigned *count, Process *processes) {
    ON(handle);
    return list_processes(handle, count, processes);
}
#endif

int nvmlDeviceGetMigMode(Handle *handle, unsigned *now, unsigned *pending) {
    ON_WHOLE(handle);
    *now = *pending = text(gpu, "mig") != NULL;
    return text(gpu, "remap_failed") ? 0 : NOT_SUPPORTED;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle *handle, unsigned *count) {
    ON_WHOLE(handle);
    *count = text(gpu, "mig") ? MOST_SLICES : 0;
    return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle *handle, unsigned index, Handle **slice) {
    ON_WHOLE(handle);
    if (index >= number(gpu, "slices")) return index < MOST_SLICES ? NOT_FOUND : INVALID_ARGUMENT;
    *slice = handle_of(gpu, index);
    return 0;
}

int nvmlDeviceGetTotalEccErrors(Handle *handle, int type, int counter, unsigned long long *count) {
    ON_SOUND(handle);
    /* Corrected errors, and those from before the last reset, are harmless: every card has some. */
    if (type != 1 || counter != 0) { *count = current(gpu, "corrected_errors"); return 0; }
    GIVE(count, "ecc_errors");
}

static int has_slices(int gpu) { return text(gpu, "mig") && number(gpu, "slices"); }

int nvmlDeviceGetRemappedRows(Handle *handle, unsigned *corrected, unsigned *uncorrected,
                              unsigned *pending, unsigned *failed) {
    ON_SOUND(handle);
    if (has_slices(gpu)) return NOT_SUPPORTED;
    *corrected = *uncorrected = 2;
    *pending = number(gpu, "remap_pending");
    GIVE(failed, "remap_failed");
}

int nvmlDeviceGetRetiredPagesPendingStatus(Handle *handle, int *pending) {
    ON_SOUND(handle);
    if (text(gpu, "remap_failed") || !text(gpu, "ecc_errors")) return NOT_SUPPORTED;
    GIVE(pending, "remap_pending");
}

int nvmlDeviceGetComputeMode(Handle *handle, int *mode) { ON_WHOLE(handle); GIVE(mode, "mode"); }
int nvmlDeviceGetVirtualizationMode(Handle *handle, int *mode) { ON_WHOLE(handle); GIVE(mode, "virtual"); }
int nvmlDeviceGetPerformanceState(Handle *handle, int *state) { ON_SOUND(handle); GIVE(state, "pstate"); }
int nvmlDeviceGetCurrPcieLinkWidth(Handle *handle, unsigned *width) { ON_WHOLE(handle); GIVE(width, "link_width"); }
int nvmlDeviceGetMaxPcieLinkWidth(Handle *handle, unsigned *width) { ON_WHOLE(handle); *width = 16; return 0; }

int nvmlDeviceGetCurrentClocksThrottleReasons(Handle *handle, unsigned long long *reasons) {
    ON_SOUND(handle);
    GIVE(reasons, "throttle");
}

#if CUDA >= 12020
int nvmlDeviceGetCurrentClocksEventReasons(Handle *handle, unsigned long long *reasons) {
    ON_SOUND(handle);
    GIVE(reasons, "throttle");
}
#endif

#if CUDA >= 12040
int nvmlDeviceGetNumaNodeId(Handle *handle, unsigned *node) { ON_WHOLE(handle); GIVE(node, "numa_node"); }
#endif

int nvmlDeviceGetTemperature(Handle *handle, int sensor, unsigned *degrees) {
    ON_SOUND(handle);
    GIVE(degrees, "temperature");
}

int nvmlEventSetCreate(EventSet **set) {
    ENTER(HOST);
    *set = calloc(1, sizeof **set);
    return 0;
}

int nvmlDeviceRegisterEvents(Handle *handle, unsigned long long types, EventSet *set) {
    ON_WHOLE(handle);
    if (number(gpu, "wddm")) return NOT_SUPPORTED;
    set->gpus[gpu].since = end_of_log();
    set->gpus[gpu].xids = types & 8 ? text(gpu, "xids") : NULL;
    return 0;
}

#if CUDA >= 11000
/* As in the real one, nothing is recorded from before a GPU was registered. */
int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    ENTER(HOST);
    for (int gpu = 0; gpu < MOST_GPUS; gpu++) {
        const char **left = &set->gpus[gpu].xids;
        if (!*left || !**left || !has_launched(gpu, set->gpus[gpu].since)) continue;
        *event = (Event){handle_of(gpu, WHOLE), 8, strtoull(*left, (char **)left, 10), 0xffffffff, 0xffffffff};
        return 0;
    }
    pause_for(milliseconds / 1e3);
    return TIMEOUT;
}
#endif

/* The links that are down come first, then those that sleep: 0, 2, and 1 for the active. */
static int link_state(int gpu, unsigned link) {
    long long down = current(gpu, "nvlinks_down");
    return link < down ? 0 : link < down + number(gpu, "nvlinks_asleep") ? 2 : 1;
}

int nvmlDeviceGetNvLinkState(Handle *handle, unsigned link, int *is_active) {
    if (link >= 18) return INVALID_ARGUMENT;
    ON_SOUND(handle);
    if (link >= number(gpu, "nvlinks")) return NOT_SUPPORTED;
    *is_active = link_state(gpu, link) == 1;
    return 0;
}

int nvmlDeviceGetNvLinkErrorCounter(Handle *handle, unsigned link, int counter, unsigned long long *count) {
    ON_SOUND(handle);
    if (link >= number(gpu, "nvlinks") || number(gpu, "major") >= 10) return NOT_SUPPORTED;
    *count = counter == 0 ? current(gpu, "nvlink_replays") : 0;
    return 0;
}

static int read_link_field(int gpu, unsigned id, unsigned link, unsigned *value) {
    if (link >= number(gpu, "nvlinks") || (id != 165 && number(gpu, "major") < 10)) return NOT_SUPPORTED;
    *value = id == 165 ? link_state(gpu, link) : id == 215 ? current(gpu, "nvlink_replays") : 0;
    return 0;
}

static int read_field(int gpu, unsigned id, unsigned scope, unsigned *value) {
    char name[32];
    snprintf(name, sizeof name, "field%u", id);
    int error = enter(gpu, name), needs_reset = number(gpu, "needs_reset");
    if (error) return error;
    if (id == 165 || id == 208 || id == 215) return read_link_field(gpu, id, scope, value);
    if (id == 230 && CUDA >= 12080) {
        *value = current(gpu, "recovery_action") ? current(gpu, "recovery_action") : needs_reset;
        return number(gpu, "major") < 8 ? NOT_SUPPORTED : 0;
    }
    if (id != 144 && id != 145) return INVALID_ARGUMENT;
    if (needs_reset) return RESET_REQUIRED;
    if (!text(gpu, "remap_failed") || (has_slices(gpu) && !number(gpu, "mig_remap_fields"))) return NOT_SUPPORTED;
    GIVE(value, id == 144 ? "remap_pending" : "remap_failed");
}

/* Each field has a status of its own, and only as much of the union is written as its type needs. */
int nvmlDeviceGetFieldValues(Handle *handle, int count, Field *fields) {
    ON_WHOLE(handle);
    for (Field *field = fields; field < fields + count; field++) {
        field->type = 1;
        field->widest = -1;
        field->status = read_field(gpu, field->id, field->scope, &field->value);
    }
    return 0;
}
