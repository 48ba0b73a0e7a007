// A fiber runs a function on a stack of its own, until it gives way to the scheduler.
#ifndef _WIN32
#undef _FORTIFY_SOURCE  // Its longjmp refuses to change stacks.
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

struct Stack {
    static inline jmp_buf scheduler;
    jmp_buf place;
    bool started;

    void leave() {
        if (!_setjmp(place)) _longjmp(scheduler, 1);
    }

    void enter(void (*body)()) {
        const size_t size = 16384;
        if (_setjmp(scheduler)) return;
        if (started) _longjmp(place, 1);
        static ucontext_t start;
        getcontext(&start);
        start.uc_stack.ss_sp = malloc(size);
        start.uc_stack.ss_size = size;
        makecontext(&start, body, 0);
        started = true;
        setcontext(&start);
    }
};
#else
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

struct Stack {
    static inline void *scheduler;
    void *fiber;

    void leave() { SwitchToFiber(scheduler); }

    void enter(void (*body)()) {
        scheduler = IsThreadAFiber() ? GetCurrentFiber() : ConvertThreadToFiber(nullptr);
        if (!fiber) fiber = CreateFiberEx(0, 65536, 0, (LPFIBER_START_ROUTINE)body, nullptr);
        SwitchToFiber(fiber);
    }
};
#endif
