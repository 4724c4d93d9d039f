// A QEMU plugin that counts how often each instruction of the program runs.
//
// The program calls getppid(step, weight) to say that what ran since its last call belongs to that
// step, and stands for `weight` times as much. Each such instruction then gets a line on standard
// output: step, address, encoding, count and function.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// The part of qemu-plugin.h that is used here. QEMU's packages come without it.
typedef struct { void *board; size_t offset; } counter;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void *callback);
void qemu_plugin_register_vcpu_syscall_cb(uint64_t plugin, void *callback);
void qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(void *block, int op, counter, uint64_t by);
void *qemu_plugin_scoreboard_new(size_t size);
uint64_t qemu_plugin_u64_sum(counter);
size_t qemu_plugin_tb_n_insns(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t at);
uint64_t qemu_plugin_insn_vaddr(void *instruction);
size_t qemu_plugin_insn_data(void *instruction, void *to, size_t size);
const char *qemu_plugin_insn_symbol(void *instruction);
int qemu_plugin_version = 5;

enum { INLINE_ADD = 0, GETPPID = 173 };

static struct block {
    struct block *next;
    counter runs;
    uint64_t reported, address;
    const char *function;
    size_t length;
    uint32_t words[];
} *blocks;

// QEMU translates one block at a time.
static void translated(uint64_t plugin, void *code) {
    size_t length = qemu_plugin_tb_n_insns(code);
    void *first = qemu_plugin_tb_get_insn(code, 0);
    struct block *block = malloc(sizeof *block + 4 * length);
    *block = (struct block){
        .next = blocks,
        .runs = {qemu_plugin_scoreboard_new(8), 0},
        .address = qemu_plugin_insn_vaddr(first),
        .function = qemu_plugin_insn_symbol(first) ?: "unknown",
        .length = length,
    };
    for (size_t at = 0; at < length; at++)
        qemu_plugin_insn_data(qemu_plugin_tb_get_insn(code, at), &block->words[at], 4);
    qemu_plugin_register_vcpu_tb_exec_inline_per_vcpu(code, INLINE_ADD, block->runs, 1);
    blocks = block;
}

static void called(uint64_t plugin, unsigned cpu, int64_t call, uint64_t step, uint64_t weight) {
    if (call != GETPPID) return;
    for (struct block *block = blocks; block; block = block->next) {
        uint64_t runs = qemu_plugin_u64_sum(block->runs) - block->reported;
        block->reported += runs;
        for (size_t at = 0; runs && weight && at < block->length; at++)
            printf("%" PRIu64 " %" PRIu64 " %" PRIu32 " %" PRIu64 " %s\n", step,
                   block->address + 4 * at, block->words[at], runs * weight, block->function);
    }
    fflush(stdout);
}

int qemu_plugin_install(uint64_t plugin) {
    qemu_plugin_register_vcpu_tb_trans_cb(plugin, translated);
    qemu_plugin_register_vcpu_syscall_cb(plugin, called);
    return 0;
}
