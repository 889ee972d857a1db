/* Allocators whose first instructions can't take a probe. After a line of input, each is called
 * 100 times.
 *
 *   awkward */
#include "common.h"

long entries;

#define FUNCTION(name, code)                                                           \
    void *name(size_t);                                                                \
    __asm__(".text\n.globl " #name "\n.type " #name ",@function\n" #name ":\n"         \
            ".cfi_startproc\n" code "\n.cfi_endproc\n.size " #name ",.-" #name "\n");

#ifdef __aarch64__
#define IN_FRAME(code)                                                                 \
    "stp x29,x30,[sp,#-16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 29,-16\n.cfi_offset 30,-8\n" code \
    "\nldp x29,x30,[sp],#16\n.cfi_def_cfa_offset 0\n.cfi_restore 29\n.cfi_restore 30\nret"

FUNCTION(early_call, IN_FRAME("bl malloc"))
/* A literal, which happens to read as a return. */
FUNCTION(padded_call, "ldr w9,1f\n" IN_FRAME("bl malloc") "\n1: .word 0xd65f03c0")
FUNCTION(padded_push, "hint #34\n" IN_FRAME("bl malloc"))
/* A trap within the loop would keep it from ever ending. */
FUNCTION(locked, "sub x9,sp,#16\n1: ldxr x10,[x9]\nadr x11,1b\nstxr w11,x10,[x9]\ncbnz w11,1b\n"
                 "adrp x9,entries\nldr x10,[x9,:lo12:entries]\nadd x10,x10,#1\nstr x10,[x9,:lo12:entries]\n"
                 IN_FRAME("bl malloc"))
FUNCTION(only_call, "bl 1f\n1: ret")
#else
#define GROWN "\n.cfi_adjust_cfa_offset 8\n"
#define SHRUNK "\n.cfi_adjust_cfa_offset -8\n"
#define IN_FRAME(code) "sub $8,%rsp" GROWN code "\nadd $8,%rsp" SHRUNK "ret"

FUNCTION(early_call, IN_FRAME("call malloc@PLT"))
/* As a compiler pads its call of __tls_get_addr. */
FUNCTION(padded_call, IN_FRAME(".byte 0x66,0x66,0x48\ncall malloc@PLT"))
/* As an assembler pads code, to keep a branch off a cache line's end. */
FUNCTION(padded_push, ".byte 0x2e\npush %rbx" GROWN "mov %rdi,%rbx\ncall malloc@PLT\npop %rbx" SHRUNK "ret")
FUNCTION(locked, "lock incq entries(%rip)\n" IN_FRAME("call malloc@PLT"))
FUNCTION(only_call, "call 1f\n1: ret")
#endif

SITE void by_early_call(void) { sink = early_call(100); }
SITE void by_padded_call(void) { sink = padded_call(200); }
SITE void by_padded_push(void) { sink = padded_push(300); }
SITE void by_locked(void) { sink = locked(400); }

int main(void) {
    puts("ready");
    fflush(stdout);
    getchar();
    for (int i = 0; i < 100; i++) by_early_call(), by_padded_call(), by_padded_push(), by_locked();
    return entries != 100;
}
