/* It is linked into the driver. The plugin sends a call that is to fail here, in place of its callee. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>

__attribute__((used)) static long fail(void *way_back, long result)
{
    int *rte_errno = dlsym(RTLD_DEFAULT, "per_lcore__rte_errno");

    if (rte_errno)
        *rte_errno = ENOMEM;
    errno = ENOMEM;
    return result;
}

/* The plugin must not write to a stack, whose page may be shared, so the way back comes as an argument. */
__asm__(".text\n"
        ".type manatest_failure, @function\n"
        "manatest_failure:\n"
        "    push %rdi\n"
        "    jmp fail\n"
        ".size manatest_failure, . - manatest_failure\n");
