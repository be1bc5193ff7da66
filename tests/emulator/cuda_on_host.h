// Enough of CUDA for g++ to compile the kernels, and run their threads one after another.
#include <math.h>
#include <string.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
    unsigned x;
};
static thread_local dim3 threadIdx, blockIdx, gridDim;

struct alignas(16) float4 {
    float x, y, z, w;
};

template <typename To, typename From>
inline To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }
inline long long __double_as_longlong(double value) { return same_bits<long long>(value); }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline float4 __ldg(const float4* at) { return {at->x, at->y, at->z, at->w}; }

inline unsigned long long atomicAdd(unsigned long long* at, unsigned long long value) {
    return std::exchange(*at, *at + value);
}
inline unsigned long long atomicMax(unsigned long long* at, unsigned long long value) {
    return std::exchange(*at, *at > value ? *at : value);
}

// Returns false if the arguments' sizes are not the parameters'. Threads run backwards, so that
// nothing can rely on their order.
template <typename... P, size_t... I>
bool run_grid(void (*kernel)(P...), unsigned blocks, unsigned threads, void** arguments,
              const int* sizes, std::index_sequence<I...>) {
    if (((sizes[I] != sizeof(P)) || ...)) return false;
    gridDim.x = blocks;
    for (blockIdx.x = blocks; blockIdx.x--;)
        for (threadIdx.x = threads; threadIdx.x--;) kernel(*(P*)arguments[I]...);
    return true;
}

template <typename... P>
bool launch(void (*kernel)(P...), unsigned blocks, unsigned threads, void** arguments,
            const int* sizes, int count) {
    return count == sizeof...(P) &&
           run_grid(kernel, blocks, threads, arguments, sizes, std::index_sequence_for<P...>());
}

#define EXPORT(kernel)                                                                          \
    extern "C" bool launch_##kernel(unsigned blocks, unsigned threads, void** arguments,       \
                                    const int* sizes, int count) {                              \
        return launch(kernel, blocks, threads, arguments, sizes, count);                        \
    }
