/*
 * Every program that uses a build of DPDK or rdma-core has this library first. It writes crashes, leaks, the driver's
 * errors and the sanitizers' reports to the kernel log, where no redirection of a scenario's can lose them.
 */
#define _GNU_SOURCE
#include <backtrace.h>
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MOST_FRAMES 16
#define MOST_REPEATS 32
#define REAL(name) ({ static typeof(&name) real; real ?: (real = dlsym(RTLD_NEXT, #name)); })

int __lsan_do_recoverable_leak_check(void) __attribute__((weak));
void __sanitizer_set_report_fd(void *descriptor) __attribute__((weak));

const char *__asan_default_options(void)
{
    /* Debian's libraries have no frame pointers. A crash is told in one way, with or without ASan. */
    return "verify_asan_link_order=0:fast_unwind_on_malloc=0:malloc_context_size=12:leak_check_at_exit=0:print_legend=0:"
           "handle_segv=0:handle_sigbus=0:handle_sigfpe=0:use_sigaltstack=0:allocator_may_return_null=1:"
           "detect_odr_violation=0:detect_stack_use_after_return=0:strip_path_prefix=/build/";
}

const char *__ubsan_default_options(void)
{
    return "print_stacktrace=1:strip_path_prefix=/build/";
}

static void write_to_log(const char *line, size_t length)
{
    int error = errno, log = open("/dev/kmsg", O_WRONLY | O_CLOEXEC);

    (void)!write(log, line, length);
    close(log);
    errno = error;
}

/* The sanitizers call it with each piece of what they print. */
void __sanitizer_on_print(const char *text)
{
    static char line[512];
    static size_t length;

    for (; *text; text++) {
        if (!length)
            length = snprintf(line, sizeof(line), "<3>program %d: ", getpid());
        if (*text == '\n' || length < sizeof(line) - 1)
            line[length++] = *text;
        if (*text == '\n') {
            write_to_log(line, length);
            length = 0;
        }
    }
}

__attribute__((format(printf, 1, 2))) static void say(const char *format, ...)
{
    char text[512];
    va_list values;

    va_start(values, format);
    vsnprintf(text, sizeof(text), format, values);
    va_end(values);
    __sanitizer_on_print(text);
}

static int say_frame(void *number, uintptr_t address, const char *file, int line, const char *function)
{
    Dl_info object = { .dli_fname = "?" };

    dladdr((void *)address, &object);
    if (file && !strncmp(file, "/build/", 7))
        file += 7;
    if (function && file)
        say("    #%d %#lx in %s %s:%d\n", (*(int *)number)++, address, function, file, line);
    else if (object.dli_sname)
        say("    #%d %#lx in %s (%s)\n", (*(int *)number)++, address, object.dli_sname, object.dli_fname);
    else
        say("    #%d %#lx (%s+%#lx)\n", (*(int *)number)++, address, object.dli_fname, address - (uintptr_t)object.dli_fbase);
    return 0;
}

static void ignore(void *data, const char *message, int error)
{
}

/* Each frame is a return address, which can lie a line past its call. */
static void say_stack(void *const *frames, int depth)
{
    static struct backtrace_state *symbols;
    int number = 0;

    symbols = symbols ?: backtrace_create_state(NULL, 1, ignore, NULL);
    for (int at = 0; at < depth; at++)
        backtrace_pcinfo(symbols, (uintptr_t)frames[at] - 1, say_frame, ignore, &number);
    say("\n");
}

static int is_in(void *code, const char *path)
{
    Dl_info object;

    return dladdr(code, &object) && strstr(object.dli_fname, path);
}

static void on_crash(int signal, siginfo_t *info, void *context)
{
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    void *frames[2 * MOST_FRAMES];
    int depth, first = 0, is_ours = signal != SIGABRT;

    /* After a call through a bad pointer, only the caller can be unwound. */
    if (signal == SIGSEGV && info->si_addr == (void *)registers[REG_RIP]) {
        registers[REG_RIP] = *(greg_t *)registers[REG_RSP] - 1;
        registers[REG_RSP] += sizeof(greg_t);
    }
    depth = backtrace(frames, 2 * MOST_FRAMES);
    while (first < depth - 1 && frames[first] != (void *)registers[REG_RIP])
        first++;
    /* A program's own assert() is only its way to fail, and a signal that was sent is no crash. */
    for (int at = first; at < depth; at++)
        is_ours |= is_in(frames[at], "/opt/");
    if (is_ours && (info->si_code > 0 || info->si_pid == getpid())) {
        say("ERROR: crash: SIG%s in %s\n", sigabbrev_np(signal), program_invocation_short_name);
        frames[first]++;
        say_stack(frames + first, depth - first);
    }
    raise(signal);
}

__attribute__((constructor)) static void watch_for_crashes(void)
{
    static const int signals[] = { SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGXCPU };
    struct sigaction action = { .sa_sigaction = on_crash, .sa_flags = SA_SIGINFO | SA_RESETHAND }, before;

    for (size_t at = 0; at < sizeof(signals) / sizeof(*signals); at++)
        if (!sigaction(signals[at], NULL, &before) && before.sa_handler == SIG_DFL)
            sigaction(signals[at], &action, NULL);
}

static int is_drivers(void *code)
{
    return (uintptr_t)code >> 32 == ADDRESS >> 32;
}

/*
 * The host compares these as it does the kernel's, from behind the first ": ". So the places that the message
 * begins with go before that, and moving it to another function is no change.
 */
static void log_message(void *caller, int places, const char *format, va_list values)
{
    static unsigned char repeats[1 << 20];
    unsigned char *count = &repeats[(uintptr_t)caller % sizeof(repeats)];
    char line[512] = "<4>mana ", *text = line + strlen(line), *colon;

    /* Each line takes the console a while. */
    if (!is_drivers(caller) || *count >= MOST_REPEATS)
        return;
    ++*count;
    vsnprintf(text, line + sizeof(line) - text - 1, format, values);
    strcpy(text + strcspn(text, "\n"), "\n");
    for (; places > 1 && (colon = strstr(text, ": ")); places--)
        memmove(colon, colon + 1, strlen(colon));
    write_to_log(line, strlen(line));
}

static int has_checkers(void)
{
    return __lsan_do_recoverable_leak_check != NULL;
}

/* Most leaks are the program's own, and would push its last words out of a verdict. */
static void look_for_leaks(void)
{
    long nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);

    __sanitizer_set_report_fd((void *)nowhere);
    __lsan_do_recoverable_leak_check();
    __sanitizer_set_report_fd((void *)STDERR_FILENO);
    close(nowhere);
}

#ifdef DPDK
/* What the driver has from rte_malloc(), of which LeakSanitizer knows nothing. */
static struct block {
    void *start;
    size_t size;
    int depth;
    void *frames[MOST_FRAMES];
} *blocks;
static int block_count;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

static int is_primary(void)
{
    int (*process_type)(void) = dlsym(RTLD_DEFAULT, "rte_eal_process_type");

    return process_type() == 0;
}

static void forget(void *start)
{
    pthread_mutex_lock(&blocks_lock);
    for (int at = 0; at < block_count; at++)
        if (blocks[at].start == start)
            blocks[at] = blocks[--block_count];
    pthread_mutex_unlock(&blocks_lock);
}

static void *remember(void *start, size_t size, void *caller)
{
    struct block block = { start, size };

    if (!start || !has_checkers() || !is_drivers(caller))
        return start;
    /* Each line takes the console a while, so only the driver's frames are kept. */
    for (int depth = backtrace(block.frames, MOST_FRAMES), at = 0; at < depth; at++)
        if (is_drivers(block.frames[at]))
            block.frames[block.depth++] = block.frames[at];
    pthread_mutex_lock(&blocks_lock);
    /* The room doubles at each power of two. */
    if (!(block_count & (block_count - 1)))
        blocks = reallocarray(blocks, 2 * block_count + 1, sizeof(block));
    blocks[block_count++] = block;
    pthread_mutex_unlock(&blocks_lock);
    return start;
}

#define ALLOCATOR(name, parameters, arguments, bytes) \
    void *name parameters { return remember(REAL(name) arguments, bytes, __builtin_return_address(0)); }

ALLOCATOR(rte_malloc, (const char *type, size_t size, unsigned align), (type, size, align), size)
ALLOCATOR(rte_zmalloc, (const char *type, size_t size, unsigned align), (type, size, align), size)
ALLOCATOR(rte_calloc, (const char *type, size_t count, size_t size, unsigned align), (type, count, size, align), count * size)
ALLOCATOR(rte_malloc_socket, (const char *type, size_t size, unsigned align, int socket), (type, size, align, socket), size)
ALLOCATOR(rte_zmalloc_socket, (const char *type, size_t size, unsigned align, int socket), (type, size, align, socket), size)
ALLOCATOR(rte_calloc_socket, (const char *type, size_t count, size_t size, unsigned align, int socket),
          (type, count, size, align, socket), count * size)

void *rte_realloc_socket(void *old, size_t size, unsigned align, int socket)
{
    void *new = REAL(rte_realloc_socket)(old, size, align, socket);

    if (new)
        forget(old);
    return remember(new, size, __builtin_return_address(0));
}

void rte_free(void *start)
{
    forget(start);
    REAL(rte_free)(start);
}

void rte_mempool_free(void *pool)
{
    unsigned (*in_use)(void *) = dlsym(RTLD_DEFAULT, "rte_mempool_in_use_count");
    unsigned (*ports)(void) = dlsym(RTLD_DEFAULT, "rte_eth_dev_count_total");

    /* A port that is still open may hold some. The pool begins with its name. */
    if (pool && has_checkers() && ports && !(uint16_t)ports() && in_use(pool))
        say("ERROR: mbuf leak: %u have not come back to the pool %s, and all ports are closed\n\n", in_use(pool), (char *)pool);
    REAL(rte_mempool_free)(pool);
}

static int by_stack(const void *one, const void *other)
{
    const struct block *first = one, *second = other;

    return first->depth - second->depth ?: memcmp(first->frames, second->frames, first->depth * sizeof(void *));
}

int rte_vlog(uint32_t level, uint32_t type, const char *format, va_list values);

/* Warnings have the level 5. The control path's begin with a log type and a function, and the others with the type. */
int rte_log(uint32_t level, uint32_t type, const char *format, ...)
{
    va_list values;
    int result;

    va_start(values, format);
    if (level <= 5)
        log_message(__builtin_return_address(0), strstr(format, ": %s(): ") ? 2 : 1, format, values);
    va_end(values);
    va_start(values, format);
    result = REAL(rte_vlog)(level, type, format, values);
    va_end(values);
    return result;
}

int rte_eal_cleanup(void)
{
    int has_looked = has_checkers() && is_primary(), result = REAL(rte_eal_cleanup)();

    if (!has_looked || result)
        return result;
    qsort(blocks, block_count, sizeof(*blocks), by_stack);
    for (int first = 0, end = 0; first < block_count; first = end) {
        size_t size = 0;

        while (end < block_count && !by_stack(&blocks[first], &blocks[end]))
            size += blocks[end++].size;
        say("Direct leak of %zu byte(s) in %d object(s) allocated from:\n", size, end - first);
        say_stack(blocks[first].frames, blocks[first].depth);
    }
    look_for_leaks();
    return result;
}
#else
static int open_devices;

/* Warnings have the level 2. A message begins with a device and a line. */
void __verbs_log(void *context, uint32_t level, const char *format, ...)
{
    char text[512];
    va_list values;

    va_start(values, format);
    if (level <= 2)
        log_message(__builtin_return_address(0), 2, format, values);
    va_end(values);
    va_start(values, format);
    vsnprintf(text, sizeof(text), format, values);
    va_end(values);
    REAL(__verbs_log)(context, level, "%s", text);
}

void *ibv_open_device(void *device)
{
    void *context = REAL(ibv_open_device)(device);

    __atomic_add_fetch(&open_devices, context != NULL, __ATOMIC_SEQ_CST);
    return context;
}

/* The program still points to what it has not destroyed. DPDK's pointers lie where LeakSanitizer does not look. */
int ibv_close_device(void *context)
{
    int result = REAL(ibv_close_device)(context);

    if (!__atomic_sub_fetch(&open_devices, 1, __ATOMIC_SEQ_CST) && has_checkers() && !dlsym(RTLD_DEFAULT, "rte_eal_init"))
        look_for_leaks();
    return result;
}
#endif
