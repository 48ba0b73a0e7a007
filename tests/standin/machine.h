/* What both stand-in libraries share: the machine's description, its faults and its log.
 * They lie in the folder that the library was loaded from, which __init__.py has filled. */
#include "system.h"

enum { HOST = -1, WHOLE = -1, MOST_GPUS = 32, MOST_SLICES = 7 };

static char folder[4096];
static struct { char *key, *value; } settings[2048];
static int setting_count;

__attribute__((constructor)) static void read_machine(void) {
    char path[LONGEST_PATH], line[LONGEST_PATH];
    find_own_folder(folder, sizeof folder);
    snprintf(path, sizeof path, "%s/machine", folder);
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file)) {
        char *rest = strdup(line);
        settings[setting_count].key = strsep(&rest, "=");
        settings[setting_count++].value = strsep(&rest, "\n");
    }
    fclose(file);
}

/* A setting of one GPU, or of the HOST; NULL if it has none. */
static const char *text(int gpu, const char *name) {
    char key[128];
    snprintf(key, sizeof key, "%d.%s", gpu, name);
    for (int n = 0; n < setting_count; n++)
        if (!strcmp(settings[n].key, key)) return settings[n].value;
    return NULL;
}

static long long number(int gpu, const char *name) {
    return text(gpu, name) ? atoll(text(gpu, name)) : 0;
}

static void hang(void) {
    for (;;) pause_for(3600);
}

/* Logs a call, and gives the error that the machine says it returns. */
static int enter(int gpu, const char *call) {
    static int log = -1;
    char path[LONGEST_PATH], line[256];
    if (log < 0) {
        snprintf(path, sizeof path, "%s/calls", folder);
        log = open_to_append(path);
    }
    write(log, line, snprintf(line, sizeof line, "%d %d %s\n", getpid(), gpu, call));
    const char *fault = text(gpu, call) ? text(gpu, call) : text(HOST, call);
    if (!fault) return 0;
    if (!strcmp(fault, "crash")) crash();
    if (!strcmp(fault, "hang")) hang();
    return atoi(fault);
}

#define ENTER(gpu) do { int error = enter(gpu, __func__); if (error) return error; } while (0)

static void write_uuid(char *out, size_t size, int gpu, int slice) {
    snprintf(out, size, "%s-%02x%02xc0de-5ee5-4a11-b0a7-0123456789ab",
             slice == WHOLE ? "GPU" : "MIG", 0xa0 + gpu, slice + 1);
}

static void write_name(char *out, size_t size, int gpu, int slice) {
    if (slice == WHOLE) snprintf(out, size, "%s", text(gpu, "name"));
    else snprintf(out, size, "%s MIG %s", text(gpu, "name"), text(gpu, "mig"));
}

static int bus_of(int gpu) { return 0x1a + 4 * gpu; }

/* The processes with a context on a GPU. Each keeps a lock on a file, which ends when it does. */
static unsigned holders(int gpu, unsigned *pids) {
    unsigned count = 0;
    char path[LONGEST_PATH];
    if (text(gpu, "held_by")) pids[count++] = number(gpu, "held_by");
    snprintf(path, sizeof path, "%s/contexts", folder);
    DIR *contexts = opendir(path);
    if (!contexts) return count;
    for (struct dirent *each; count < 256 && (each = readdir(contexts));) {
        int its_gpu, pid;
        if (sscanf(each->d_name, "%d.%d", &its_gpu, &pid) != 2 || its_gpu != gpu) continue;
        snprintf(path, sizeof path, "%s/contexts/%s", folder, each->d_name);
        if (is_locked(path)) pids[count++] = pid;
    }
    closedir(contexts);
    return count;
}
