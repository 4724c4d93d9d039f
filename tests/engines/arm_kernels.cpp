// Runs the kernels that the arm-*.inc files change, for test_arm_kernels.py.
//
// usage: program FOLDER, where it writes each step's results as floats.
// It includes llama.cpp's source files, so that the compiler skips all that is not used here.
#include "repack.cpp"
#include "vec.cpp"
#include "ops.cpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <vector>

// What they need of the rest of llama.cpp.
void ggml_abort(const char *, int, const char *, ...) { abort(); }
size_t ggml_type_size(ggml_type type) { return type == GGML_TYPE_F16 ? 2 : 4; }
int ggml_cpu_get_sve_cnt() { return svcntb(); }
void ggml_cpu_fp16_to_fp32(const ggml_fp16_t * from, float * to, int64_t n) {
    for (int64_t at = 0; at < n; at++) to[at] = GGML_CPU_FP16_TO_FP32(from[at]);
}

using floats = std::vector<float>;
static int step;

// Sizes pass through this, since the engine's are not known while it is compiled.
[[gnu::noipa]] static int unknown(int size) { return size; }

template <class T> static std::vector<T> noise(size_t size) {
    std::vector<T> numbers(size);
    for (T & number : numbers) number = 4 * drand48() - 2;
    return numbers;
}

template <class Work> static void counted(Work work) {
    syscall(SYS_getppid, step, 0);
    work();
    syscall(SYS_getppid, step, 1);
}

static void save(const floats & results) {
    char name[16];
    snprintf(name, sizeof name, "%d", step++);
    FILE * file = fopen(name, "wb");
    fwrite(results.data(), sizeof(float), results.size(), file);
    fclose(file);
}

template <class T> static ggml_tensor matrix(std::vector<T> & data, int64_t width) {
    const size_t size = sizeof(T), all = size * data.size();
    return { .type = size == 2 ? GGML_TYPE_F16 : GGML_TYPE_F32, .ne = { width, (int64_t) data.size() / width, 1, 1 },
             .nb = { size, size * width, all, all }, .data = data.data() };
}

// One head reads the last `tokens` of a prompt.
[[gnu::noipa]] static floats attention(int tokens, int prompt, int head_size) {
    auto queries = noise<float>(tokens * head_size);
    auto keys = noise<__fp16>(prompt * head_size), values = noise<__fp16>(prompt * head_size);
    std::vector<__fp16> hidden(tokens * prompt);
    for (int at = 0; at < tokens * prompt; at++) hidden[at] = at % prompt > prompt - tokens + at / prompt ? -INFINITY : 0;
    floats results(queries.size()), work(1 << 17);
    ggml_tensor q = matrix(queries, head_size), k = matrix(keys, head_size), v = matrix(values, head_size);
    ggml_tensor mask = matrix(hidden, prompt), result = matrix(results, head_size);
    std::swap(result.ne[1], result.ne[2]);
    const float scale = 1 / sqrtf(head_size);
    memcpy(result.op_params, &scale, sizeof scale);
    std::copy_n(std::array{ &q, &k, &v, &mask }.begin(), 4, result.src);
    const ggml_compute_params thread = { .nth = 1, .wdata = work.data() };
    static auto * volatile kernel = ggml_compute_forward_flash_attn_ext_tiled;
    counted([&] { kernel(&thread, &result, 0, tokens); });
    return results;
}

template <class X, class Y, class Kernel> static floats dot(Kernel * volatile kernel) {
    auto x = noise<X>(4133);
    auto y = noise<Y>(x.size());
    floats results;
    for (int size : { 7, 64, 128, 4133 }) {
        float & result = results.emplace_back();
        counted([&] { ((ggml_vec_dot_t) kernel)(unknown(size), &result, 0, x.data(), 0, y.data(), 0, 1); });
    }
    return results;
}

static floats quantize() {
    auto tokens = noise<float>(4 * 4 * QK_K);
    std::fill_n(tokens.begin(), QK_K, 0);
    std::vector<block_q8_Kx4> blocks(4);
    counted([&] { ggml_quantize_mat_t<8, GGML_TYPE_Q8_K>(tokens.data(), blocks.data(), 4, unknown(4 * QK_K)); });
    floats results;
    for (const auto & block : blocks) {
        results.insert(results.end(), std::begin(block.d), std::end(block.d));
        results.insert(results.end(), std::begin(block.qs), std::end(block.qs));
        results.insert(results.end(), std::begin(block.bsums), std::end(block.bsums));
    }
    return results;
}

int main(int, char ** words) {
    if (chdir(words[1])) return 1;
    save(attention(128, 256, 128));
    save(attention(22, 135, 64));
    save(attention(65, 70, 72));
    save(dot<__fp16, float>(ggml_vec_dot_f16_f32));
    save(dot<__bf16, __bf16>(ggml_vec_dot_bf16));
    save(quantize());
}
