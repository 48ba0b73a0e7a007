/* All that the stand-in asks of the operating system, for Linux and for Windows. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LONGEST_PATH = 4400 };

#ifndef _WIN32
#include <dlfcn.h>
#include <sys/mman.h>

static void find_own_folder(char *folder, size_t size) {
    Dl_info self;
    dladdr((void *)find_own_folder, &self);
    snprintf(folder, size, "%s", self.dli_fname);
    *strrchr(folder, '/') = 0;
}

static void pause_for(double seconds) {
    struct timespec left = {(time_t)seconds, (long)((seconds - (time_t)seconds) * 1e9)};
    while (nanosleep(&left, &left) && errno == EINTR) {}
}

static void crash(void) { raise(SIGSEGV); }

static int open_to_append(const char *path) { return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666); }

/* Waits for a file's lock, which ends with `close` or with the process. */
static int lock_file(const char *path) {
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    fcntl(file, F_OFD_SETLKW, &(struct flock){.l_type = F_WRLCK});
    return file;
}

static int is_locked(const char *path) {
    struct flock lock = {.l_type = F_WRLCK};
    int file = open(path, O_RDONLY), locked = !fcntl(file, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
    close(file);
    return locked;
}

/* A context shows in its process's maps, by the name of a device file. */
static void map_device(const char *path) {
    int file = open(path, O_RDONLY);
    mmap(NULL, 4096, PROT_NONE, MAP_SHARED, file, 0);
    close(file);
}

static void *reserve_addresses(size_t size) {
    void *start = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

static void release_addresses(void *start, size_t size) { munmap(start, size); }

#define ASSEMBLE "PATH=/usr/bin:/bin '%s' -arch=%s '%s' -o '%s'"

#else
#include <io.h>
#include <windows.h>

static void find_own_folder(char *folder, size_t size) {
    HMODULE self;
    GetModuleHandleExA(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, (char *)find_own_folder, &self);
    GetModuleFileNameA(self, folder, size);
    *strrchr(folder, '\\') = 0;
}

static void pause_for(double seconds) { Sleep(1000 * seconds); }

/* ctypes would catch a real access violation, which a driver's own thread does not allow. */
static void crash(void) { TerminateProcess(GetCurrentProcess(), STATUS_ACCESS_VIOLATION); }

static int open_file(const char *path, DWORD access, DWORD sharing) {
    HANDLE file = CreateFileA(path, access, sharing, NULL, OPEN_ALWAYS, 0, NULL);
    return file == INVALID_HANDLE_VALUE ? -1 : _open_osfhandle((intptr_t)file, 0);
}

static int open_to_append(const char *path) { return open_file(path, FILE_APPEND_DATA, FILE_SHARE_READ | FILE_SHARE_WRITE); }

/* A writer's handle is the lock: nobody else may write, and a reader who allows no writer is refused. */
static int lock_file(const char *path) {
    int file;
    while ((file = open_file(path, GENERIC_WRITE, FILE_SHARE_READ)) < 0 && GetLastError() == ERROR_SHARING_VIOLATION) Sleep(1);
    return file;
}

static int is_locked(const char *path) {
    int file = open_file(path, GENERIC_READ, FILE_SHARE_READ);
    if (file >= 0) close(file);
    return file < 0;
}

static void map_device(const char *path) {}
static void *reserve_addresses(size_t size) { return VirtualAlloc(NULL, size, MEM_RESERVE, PAGE_NOACCESS); }
static void release_addresses(void *start, size_t size) { VirtualFree(start, 0, MEM_RELEASE); }

/* Returns the text up to a separator, and moves past it. */
static char *strsep(char **rest, const char *separators) {
    char *start = *rest, *end = start ? strpbrk(start, separators) : NULL;
    if (end) *end++ = 0;
    *rest = end;
    return start;
}

/* cmd takes off the outer quotes. */
#define ASSEMBLE "\"\"%s\" -arch=%s \"%s\" -o \"%s\"\""
#endif
