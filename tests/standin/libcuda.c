/* A stand-in for libcuda.so.1 and nvcuda.dll. It gives PTX to the real ptxas, and executes the
 * shipped PTX on the CPU. It is strict where the real one is: contexts, bounds, launch limits and
 * symbol versions. */
#include "machine.h"
#include "silicon.h"
#include <math.h>

enum {
    INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, DEVICE_UNAVAILABLE = 46,
    NO_DEVICE = 100, INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218,
    PEER_ACCESS_UNSUPPORTED = 217, UNSUPPORTED_PTX_VERSION = 222, JIT_COMPILATION_DISABLED = 223,
    INVALID_HANDLE = 400, NOT_FOUND = 500, LAUNCH_OUT_OF_RESOURCES = 701, PEER_ACCESS_ALREADY_ENABLED = 704,
};
enum { DEFAULT_MODE = 0, PROHIBITED = 2, EXCLUSIVE_PROCESS = 3 };
/* A GPU's memory is the host's, so allocations end here however large the card claims to be. */
static const size_t BACKING = 160 << 20;
/* A buffer of this size or more is only for timing copies. It has addresses, and no memory. */
static const size_t HOLLOW = 256 << 20;
enum { CLOCK_KHZ = 1980000, MEMORY_KHZ = 2619000, BUS_BITS = 5120 };

typedef unsigned long long Address;
typedef struct { Address start; size_t size; } Buffer;
typedef struct {
    int gpu, slice, users, lock, sticky_error, spoil_next_copy, launches, peers;
    size_t allocated;
    double clock; /* Timed work takes no time here. It moves this on, and events read it. */
    Buffer pinned;
    Buffer buffers[64];
} Device; /* It serves as its own primary context. */
typedef void Launcher(unsigned groups, unsigned group_size, void **arguments);
typedef struct { char name[64]; Launcher *launch; Device *device; } Function;

static Device devices[MOST_GPUS];
static int device_count;
static pid_t initialised_in;
static __thread Device *current;

#define ON_DEVICE(ordinal) \
    if (initialised_in != getpid()) return NOT_INITIALIZED; \
    if (ordinal < 0 || ordinal >= device_count) return INVALID_DEVICE; \
    Device *device = &devices[ordinal]; \
    ENTER(device->gpu)
#define IN_CONTEXT \
    if (initialised_in != getpid()) return NOT_INITIALIZED; \
    if (!current || !current->users) return INVALID_CONTEXT; \
    if (current->sticky_error) return current->sticky_error; \
    ENTER(current->gpu)

/* Enumeration */

static int capability(int gpu) { return 10 * number(gpu, "major") + number(gpu, "minor"); }

static int first_slice(int gpu) { return text(gpu, "mig") ? 0 : WHOLE; }

static int is_usable(int gpu) {
    if (number(gpu, "lost") || number(gpu, "needs_reset")) return 0;
    return !number(gpu, "denied") && (!text(gpu, "mig") || number(gpu, "slices"));
}

/* The fastest comes first unless CUDA_DEVICE_ORDER says otherwise. NVML is always in PCI order. */
static int in_cuda_order(int *order) {
    const char *wanted = getenv("CUDA_DEVICE_ORDER");
    int count = 0, by_bus = wanted && !strcmp(wanted, "PCI_BUS_ID");
    for (int gpu = 0; gpu < number(HOST, "gpus"); gpu++) {
        if (!is_usable(gpu)) continue;
        int place = count++;
        for (; !by_bus && place && capability(order[place - 1]) < capability(gpu); place--)
            order[place] = order[place - 1];
        order[place] = gpu;
    }
    return count;
}

static int find_entry(const char *entry, const int *order, int count, Device *found) {
    char *end, uuid[64];
    long index = strtol(entry, &end, 10);
    if (end != entry) {
        if (index < 0 || index >= count) return 0;
        *found = (Device){.gpu = order[index], .slice = first_slice(order[index])};
        return 1;
    }
    int matches = 0;
    for (int n = 0; n < count; n++)
        for (int slice = WHOLE; slice < number(order[n], "slices"); slice++) {
            write_uuid(uuid, sizeof uuid, order[n], slice);
            if (strlen(entry) <= 4 || strncmp(uuid, entry, strlen(entry))) continue;
            *found = (Device){.gpu = order[n], .slice = slice == WHOLE ? first_slice(order[n]) : slice};
            matches++;
        }
    return matches == 1;
}

int cuInit(unsigned flags) {
    ENTER(HOST);
    if (flags) return INVALID_VALUE;
    /* As with the real one, a child that was forked after cuInit cannot use CUDA. */
    if (initialised_in) return initialised_in == getpid() ? 0 : NOT_INITIALIZED;
    int order[MOST_GPUS], count = in_cuda_order(order);
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    char *entries = visible ? strdup(visible) : NULL;
    Device found;
    device_count = 0;
    for (int n = 0; !visible && n < count; n++)
        devices[device_count++] = (Device){.gpu = order[n], .slice = first_slice(order[n])};
    while (entries && find_entry(strsep(&entries, ","), order, count, &found)) {
        for (int n = 0; n < device_count; n++)
            if (devices[n].gpu == found.gpu && devices[n].slice == found.slice) return INVALID_DEVICE;
        if (!device_count || found.slice == WHOLE) devices[device_count++] = found;
    }
    if (!device_count) return NO_DEVICE;
    initialised_in = getpid();
    return 0;
}

int cuDriverGetVersion(int *version) { ENTER(HOST); *version = number(HOST, "cuda"); return 0; }

int cuGetErrorName(int error, const char **name) {
#define NAMED(code, word) case code: *name = "CUDA_ERROR_" word; return 0;
    switch (error) {
        NAMED(1, "INVALID_VALUE") NAMED(2, "OUT_OF_MEMORY") NAMED(3, "NOT_INITIALIZED")
        NAMED(46, "DEVICE_UNAVAILABLE") NAMED(100, "NO_DEVICE") NAMED(101, "INVALID_DEVICE")
        NAMED(102, "DEVICE_NOT_LICENSED")
        NAMED(214, "ECC_UNCORRECTABLE") NAMED(218, "INVALID_PTX") NAMED(221, "JIT_COMPILER_NOT_FOUND")
        NAMED(222, "UNSUPPORTED_PTX_VERSION") NAMED(700, "ILLEGAL_ADDRESS") NAMED(719, "LAUNCH_FAILED")
        NAMED(802, "SYSTEM_NOT_READY") NAMED(803, "SYSTEM_DRIVER_MISMATCH")
        NAMED(804, "COMPAT_NOT_SUPPORTED_ON_DEVICE") NAMED(805, "MPS_CONNECTION_FAILED")
        NAMED(999, "UNKNOWN")
    }
    *name = NULL;
    return INVALID_VALUE;
}

int cuDeviceGetCount(int *count) {
    if (initialised_in != getpid()) return NOT_INITIALIZED;
    ENTER(HOST);
    *count = device_count;
    return 0;
}

int cuDeviceGet(int *handle, int ordinal) { ON_DEVICE(ordinal); *handle = ordinal; return 0; }

int cuDeviceGetName(char *name, int size, int handle) {
    ON_DEVICE(handle);
    write_name(name, size, device->gpu, device->slice);
    return 0;
}

static int raw_uuid(unsigned char *bytes, int gpu, int slice) {
    char uuid[64], *digits = uuid + 3;
    write_uuid(uuid, sizeof uuid, gpu, slice);
    for (int n = 0; n < 16; n++, digits += 2) {
        digits += *digits == '-';
        sscanf(digits, "%2hhx", &bytes[n]);
    }
    return 0;
}

int cuDeviceGetUuid(unsigned char *bytes, int handle) {
    ON_DEVICE(handle);
    return raw_uuid(bytes, device->gpu, WHOLE);
}

#if CUDA >= 11040
int cuDeviceGetUuid_v2(unsigned char *bytes, int handle) {
    ON_DEVICE(handle);
    return raw_uuid(bytes, device->gpu, device->slice);
}
#endif

int cuDeviceGetPCIBusId(char *id, int size, int handle) {
    ON_DEVICE(handle);
    snprintf(id, size, "0000:%02X:00.0", bus_of(device->gpu));
    return 0;
}

/* CUDA leaves out what the driver reserves, and NVML does not. */
static size_t total_memory(int gpu) { return number(gpu, "memory") - (64 << 20); }

int cuDeviceTotalMem_v2(size_t *bytes, int handle) {
    ON_DEVICE(handle);
    *bytes = total_memory(device->gpu);
    return 0;
}

int cuDeviceGetAttribute(int *value, int attribute, int handle) {
    ON_DEVICE(handle);
    switch (attribute) {
    case 1: case 2: case 3: *value = 1024; return 0;
    case 5: *value = capability(device->gpu) < 30 ? 65535 : 2147483647; return 0;
    case 8: *value = 49152; return 0;
    case 13: *value = CLOCK_KHZ; return 0;
    case 16: *value = number(device->gpu, "multiprocessors"); return 0;
    case 17: *value = number(device->gpu, "display") || number(device->gpu, "wddm"); return 0;
    case 18: *value = number(device->gpu, "unified"); return 0;
    case 20: *value = number(device->gpu, "mode"); return 0;
    case 36: *value = MEMORY_KHZ; return 0;
    case 37: *value = BUS_BITS; return 0;
    case 75: *value = number(device->gpu, "major"); return 0;
    case 76: *value = number(device->gpu, "minor"); return 0;
    case 133: *value = number(device->gpu, "mps"); return CUDA >= 12030 ? 0 : INVALID_VALUE;
    }
    return INVALID_VALUE;
}

/* Contexts */

static int take(Device *device) {
    char path[LONGEST_PATH];
    unsigned pids[256];
    int gpu = device->gpu, mode = number(gpu, "mode");
    snprintf(path, sizeof path, "%s/contexts/gate", folder);
    int gate = lock_file(path);
    int refused = mode == PROHIBITED || (mode == EXCLUSIVE_PROCESS && !number(gpu, "mps") && holders(gpu, pids));
    if (!refused) {
        snprintf(path, sizeof path, "%s/contexts/%d.%d", folder, gpu, getpid());
        device->lock = lock_file(path);
        snprintf(path, sizeof path, "%s/dev/nvidia-uvm", folder);
        map_device(path);
    }
    close(gate);
    return refused ? DEVICE_UNAVAILABLE : 0;
}

int cuDevicePrimaryCtxRetain(Device **context, int handle) {
    ON_DEVICE(handle);
    if (!device->users) {
        int error = take(device);
        if (error) return error;
        pause_for(atof(text(device->gpu, "context_seconds")));
    }
    device->users++;
    *context = device;
    return 0;
}

int cuDevicePrimaryCtxRelease_v2(int handle) {
    ON_DEVICE(handle);
    if (!device->users) return INVALID_CONTEXT;
    if (!--device->users) close(device->lock);
    return 0;
}

int cuCtxSetCurrent(Device *context) {
    if (initialised_in != getpid()) return NOT_INITIALIZED;
    current = context;
    return 0;
}

int cuCtxSynchronize(void) {
    IN_CONTEXT;
    return 0;
}

/* Memory */

static int owns(Device *device, Address start, size_t size) {
    for (Buffer *each = device->buffers; each < device->buffers + 64; each++)
        if (each->start && start >= each->start && start + size <= each->start + each->size) return 1;
    return 0;
}

int cuMemGetInfo_v2(size_t *free_bytes, size_t *total) {
    IN_CONTEXT;
    *total = total_memory(current->gpu);
    size_t others = number(current->gpu, "wddm") ? 0 : number(current->gpu, "memory_used");
    *free_bytes = *total - others - current->allocated;
    return 0;
}

int cuMemAlloc_v2(Address *start, size_t size) {
    if (current && size < HOLLOW && current->allocated + size > BACKING) return OUT_OF_MEMORY;
    IN_CONTEXT;
    if (!size) return INVALID_VALUE;
    Buffer *slot = current->buffers;
    while (slot->start)
        if (++slot == current->buffers + 64) return OUT_OF_MEMORY;
    void *memory = size < HOLLOW ? malloc(size) : reserve_addresses(size);
    if (!memory) return OUT_OF_MEMORY;
    *slot = (Buffer){*start = (Address)memory, size};
    if (size < HOLLOW) current->allocated += size;
    return 0;
}

int cuMemFree_v2(Address start) {
    IN_CONTEXT;
    for (Buffer *each = current->buffers; each < current->buffers + 64; each++) {
        if (each->start != start) continue;
        if (each->size < HOLLOW) free((void *)start), current->allocated -= each->size;
        else release_addresses((void *)start, each->size);
        *each = (Buffer){0};
        return 0;
    }
    return INVALID_VALUE;
}

int cuMemcpyHtoD_v2(Address to, const void *from, size_t size) {
    IN_CONTEXT;
    if (!owns(current, to, size)) return INVALID_VALUE;
    memcpy((void *)to, from, size);
    return 0;
}

int cuMemcpyDtoH_v2(void *to, Address from, size_t size) {
    IN_CONTEXT;
    if (!owns(current, from, size)) return INVALID_VALUE;
    memcpy(to, (void *)from, size);
    if (current->spoil_next_copy) *(unsigned *)to ^= 1u << 30;
    current->spoil_next_copy = 0;
    return 0;
}

int cuMemAllocHost_v2(void **start, size_t size) {
    IN_CONTEXT;
    if (current->pinned.start || !(*start = malloc(size))) return OUT_OF_MEMORY;
    current->pinned = (Buffer){(Address)*start, size};
    return 0;
}

int cuMemFreeHost(void *start) {
    IN_CONTEXT;
    if ((Address)start != current->pinned.start) return INVALID_VALUE;
    free(start);
    current->pinned = (Buffer){0};
    return 0;
}

/* Only the speed tests copy without waiting. These take the card's time, and move nothing. */

static int timed_host_copy(const void *host, Address device, size_t size, void *stream) {
    if (stream || !owns(current, device, size)) return INVALID_VALUE;
    if ((Address)host != current->pinned.start || size > current->pinned.size) return INVALID_VALUE;
    current->clock += size / (1e9 * number(current->gpu, "host_gbs"));
    return 0;
}

int cuMemcpyHtoDAsync_v2(Address to, const void *from, size_t size, void *stream) {
    IN_CONTEXT;
    return timed_host_copy(from, to, size, stream);
}

int cuMemcpyDtoHAsync_v2(void *to, Address from, size_t size, void *stream) {
    IN_CONTEXT;
    return timed_host_copy(to, from, size, stream);
}

int cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, void *stream) {
    IN_CONTEXT;
    if (stream || to == from || !owns(current, to, size) || !owns(current, from, size)) return INVALID_VALUE;
    double peak = 2e3 * MEMORY_KHZ * BUS_BITS / 8;
    current->clock += 2 * size / (peak * number(current->gpu, "memory_percent") / 100);
    return 0;
}

int cuDeviceCanAccessPeer(int *can, int handle, int peer) {
    ON_DEVICE(handle);
    if (peer < 0 || peer >= device_count) return INVALID_DEVICE;
    *can = peer != handle && !strcmp(text(device->gpu, "name"), text(devices[peer].gpu, "name"));
    return 0;
}

int cuCtxEnablePeerAccess(Device *peer, unsigned flags) {
    IN_CONTEXT;
    int bit = 1 << (peer - devices);
    if (flags) return INVALID_VALUE;
    if (strcmp(text(current->gpu, "name"), text(peer->gpu, "name"))) return PEER_ACCESS_UNSUPPORTED;
    if (current->peers & bit) return PEER_ACCESS_ALREADY_ENABLED;
    current->peers |= bit;
    return 0;
}

static int is_set_to(int gpu, const char *setting, const char *value) {
    return text(gpu, setting) && !strcmp(text(gpu, setting), value);
}

int cuMemcpyPeer(Address to, Device *target, Address from, Device *source, size_t size) {
    IN_CONTEXT;
    if (!owns(target, to, size) || !owns(source, from, size)) return INVALID_VALUE;
    /* A wrongly set up IOMMU drops direct copies silently; those staged through the host arrive. */
    int direct = source->peers & 1 << (target - devices) || target->peers & 1 << (source - devices);
    double gbs = fmin(number(source->gpu, "peer_gbs"), number(target->gpu, "peer_gbs"));
    if (!direct) gbs = fmin(number(source->gpu, "host_gbs"), number(target->gpu, "host_gbs")) / 2;
    current->clock += size / (1e9 * gbs);
    if (size >= HOLLOW) return 0;
    if (!(direct && is_set_to(target->gpu, "wrong", "peer"))) memcpy((void *)to, (void *)from, size);
    return 0;
}

/* Events */

typedef struct { Device *device; double time; int is_recorded; } Event;

int cuEventCreate(Event **event, unsigned flags) {
    IN_CONTEXT;
    if (flags) return INVALID_VALUE;
    *event = malloc(sizeof **event);
    **event = (Event){current};
    return 0;
}

int cuEventRecord(Event *event, void *stream) {
    IN_CONTEXT;
    if (stream || event->device != current) return INVALID_HANDLE;
    *event = (Event){current, current->clock, 1};
    return 0;
}

int cuEventElapsedTime(float *milliseconds, Event *start, Event *end) {
    IN_CONTEXT;
    if (!start->is_recorded || !end->is_recorded) return INVALID_HANDLE;
    *milliseconds = 1000 * (end->time - start->time);
    return 0;
}

int cuEventDestroy_v2(Event *event) {
    IN_CONTEXT;
    free(event);
    return 0;
}

/* Code */

static int assembles(const char *ptx, int gpu) {
    unsigned long long hash = 14695981039346656037ull;
    char done[LONGEST_PATH], source[LONGEST_PATH + 32], draft[LONGEST_PATH + 32], command[4 * LONGEST_PATH];
    for (const char *c = ptx; *c; c++) hash = (hash ^ (unsigned char)*c) * 1099511628211ull;
    snprintf(done, sizeof done, "%s/%llx.%s", text(HOST, "assembled"), hash, text(gpu, "arch"));
    if (!access(done, F_OK)) return 1;
    snprintf(source, sizeof source, "%s.%d.ptx", done, getpid());
    snprintf(draft, sizeof draft, "%s.%d", done, getpid());
    FILE *file = fopen(source, "wb");
    fputs(ptx, file);
    fclose(file);
    snprintf(command, sizeof command, ASSEMBLE, text(gpu, "ptxas"), text(gpu, "arch"), source, draft);
    if (!system(command)) rename(draft, done);
    remove(source);
    return !access(done, F_OK);
}

int cuModuleLoadData(char **module, const char *ptx) {
    IN_CONTEXT;
    const char *version = strstr(ptx, "\n.version "), *target = strstr(ptx, "\n.target sm_");
    const char *disabled = getenv("CUDA_DISABLE_PTX_JIT");
    if (disabled && !strcmp(disabled, "1")) return JIT_COMPILATION_DISABLED;
    if (!version || !target || atoi(target + 12) > capability(current->gpu)) return INVALID_PTX;
    /* From CUDA 11, PTX 7.x goes with 11.x, PTX 8.x with 12.x, and so on. */
    int newest = CUDA < 11000 ? 65 : CUDA / 1000 * 10 - 40 + CUDA % 1000 / 10;
    if (lround(10 * atof(version + 10)) > newest) return UNSUPPORTED_PTX_VERSION;
    if (!assembles(ptx, current->gpu)) return INVALID_PTX;
    *module = strdup(ptx);
    return 0;
}

Launcher *find_kernel(const char *name);
int lean;
struct Silicon silicon;

int cuModuleGetFunction(Function **function, char *module, const char *name) {
    IN_CONTEXT;
    char entry[128];
    snprintf(entry, sizeof entry, ".entry %s(", name);
    if (!strstr(module, entry) || !find_kernel(name)) return NOT_FOUND;
    *function = malloc(sizeof **function);
    **function = (Function){.launch = find_kernel(name), .device = current};
    snprintf((*function)->name, sizeof (*function)->name, "%s", name);
    return 0;
}

int cuFuncGetAttribute(int *value, int attribute, Function *function) {
    IN_CONTEXT;
    *value = number(function->device->gpu, "kernel_threads");
    return attribute == 0 ? 0 : INVALID_VALUE;
}

static int launch_on_tensor_cores(Function *function, unsigned blocks, unsigned threads, void **arguments) {
    int gpu = current->gpu, size = number(gpu, "multiprocessors"), major = number(gpu, "major");
    int is_faulty = text(gpu, "faulty_multiprocessor") && strstr(function->name, text(gpu, "faulty_in"));
    if (threads % 32 || !owns(current, *(Address *)arguments[1], 16 * blocks * threads / 32)) return INVALID_VALUE;
    silicon = (struct Silicon){
        .capability = capability(gpu),
        .multiprocessors = text(gpu, "reachable") ? number(gpu, "reachable") : size,
        .kept_bits = number(gpu, "kept_bits"),
        .faulty_block = is_faulty ? number(gpu, "faulty_multiprocessor") : -1,
        .runs_every_block = number(gpu, "runs_every_block"),
    };
    /* One step of a timed kernel is executed, and all of them take the card's time. */
    unsigned steps = *(unsigned *)arguments[3], executed = strstr(function->name, "time_") ? 1 : steps;
    function->launch(blocks, threads, (void *[]){arguments[0], arguments[1], arguments[2], &executed});
    int per_clock = major >= 9 && major != 12 ? 4096 : capability(gpu) == 80 ? 2048 : 1024;
    double peak = 1e3 * CLOCK_KHZ * size * per_clock;
    current->clock += silicon.operations / executed * steps / (0.6 * peak * number(gpu, "gflops") / 400);
    return 0;
}

int cuLaunchKernel(Function *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                   void *stream, void **arguments, void **extra) {
    IN_CONTEXT;
    int gpu = current->gpu;
    if (function->device != current) return INVALID_CONTEXT;
    if (!grid_x || !block_x || block_x > 1024 || grid_y * grid_z * block_y * block_z != 1) return INVALID_VALUE;
    if (shared || stream || extra || (capability(gpu) < 30 && grid_x > 65535)) return INVALID_VALUE;
    if (block_x > number(gpu, "kernel_threads")) return LAUNCH_OUT_OF_RESOURCES;
    if (is_set_to(gpu, "crashes_in", function->name)) crash();
    if (is_set_to(gpu, "hangs_in", function->name)) hang();
    if (is_set_to(gpu, "faults_in", function->name)) {
        /* A fault on the device shows in the next call, and in every one after it. */
        current->sticky_error = 700;
    } else if (!strcmp(function->name, "matmul") && *(int *)arguments[3] >= 64) {
        /* Only the speed test is this large. It takes the card's time, and is not computed. */
        double side = *(int *)arguments[3];
        current->clock += 2 * side * side * side / (1e9 * number(gpu, "gflops"));
    } else if (strstr(function->name, "n8k")) {
        return launch_on_tensor_cores(function, grid_x, block_x, arguments);
    } else {
        lean = number(gpu, "lean");
        function->launch(grid_x, block_x, arguments);
    }
    current->spoil_next_copy = is_set_to(gpu, "wrong", function->name)
        || (is_set_to(gpu, "flaky", function->name) && current->launches++ % 2);
    return 0;
}

/* Symbols. A client asks for a base name, and gets the newest form that its CUDA version knows. */

int cuGetProcAddress(const char *, void **, int, unsigned long long);
int cuGetProcAddress_v2(const char *, void **, int, unsigned long long, int *);

#define FORM(name, since, function) {#name, since, (void *)function}
#define SAME(name, since) FORM(name, since, name)
static const struct { const char *name; int since; void *function; } forms[] = {
    SAME(cuInit, 2000), SAME(cuDriverGetVersion, 2020), SAME(cuGetErrorName, 6000),
    SAME(cuDeviceGetCount, 2000), SAME(cuDeviceGet, 2000), SAME(cuDeviceGetName, 2000),
    SAME(cuDeviceGetAttribute, 2000), SAME(cuDeviceGetPCIBusId, 4010),
    FORM(cuDeviceTotalMem, 3020, cuDeviceTotalMem_v2), SAME(cuDevicePrimaryCtxRetain, 7000),
    FORM(cuDevicePrimaryCtxRelease, 11000, cuDevicePrimaryCtxRelease_v2),
    SAME(cuCtxSetCurrent, 4000), SAME(cuCtxSynchronize, 2000), FORM(cuCtxSynchronize, 13000, NULL),
    FORM(cuMemGetInfo, 3020, cuMemGetInfo_v2), FORM(cuMemAlloc, 3020, cuMemAlloc_v2),
    FORM(cuMemFree, 3020, cuMemFree_v2), FORM(cuMemcpyHtoD, 3020, cuMemcpyHtoD_v2),
    FORM(cuMemcpyDtoH, 3020, cuMemcpyDtoH_v2), SAME(cuMemcpyPeer, 4000),
    SAME(cuDeviceCanAccessPeer, 4000), SAME(cuCtxEnablePeerAccess, 4000),
    SAME(cuModuleLoadData, 2000), SAME(cuModuleGetFunction, 2000), SAME(cuFuncGetAttribute, 2020),
    SAME(cuLaunchKernel, 4000),
    FORM(cuMemAllocHost, 3020, cuMemAllocHost_v2), SAME(cuMemFreeHost, 2000),
    FORM(cuMemcpyHtoDAsync, 3020, cuMemcpyHtoDAsync_v2), FORM(cuMemcpyDtoHAsync, 3020, cuMemcpyDtoHAsync_v2),
    FORM(cuMemcpyDtoDAsync, 3020, cuMemcpyDtoDAsync_v2), SAME(cuEventCreate, 2000),
    SAME(cuEventRecord, 2000), FORM(cuEventDestroy, 4000, cuEventDestroy_v2),
#if CUDA >= 11030
    SAME(cuGetProcAddress, 11030), /* cuda-bindings 11 looks it up, and then uses the answer. */
#endif
#if CUDA >= 12000
    FORM(cuGetProcAddress, 12000, cuGetProcAddress_v2),
#endif
};

#if CUDA >= 11030
int cuGetProcAddress(const char *name, void **function, int version, unsigned long long flags) {
    *function = NULL;
    if (version > CUDA || flags > 2) return INVALID_VALUE;
    for (size_t n = 0; n < sizeof forms / sizeof *forms; n++)
        if (!strcmp(forms[n].name, name) && forms[n].since <= version) *function = forms[n].function;
    return *function ? 0 : NOT_FOUND;
}
#endif

#if CUDA >= 12000
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long long flags, int *status) {
    int error = cuGetProcAddress(name, function, version, flags);
    if (status) *status = !*function;
    return error == NOT_FOUND ? 0 : error;
}
#endif
