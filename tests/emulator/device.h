// CUDA's keywords and intrinsics, for g++. It includes no standard header: NVRTC has none, and they are slow.
#pragma once
#include "scheduler.h"

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __noinline__ __attribute__((noinline))
#define __launch_bounds__(...)
// Another fiber writes through the same pointer during a barrier.
#define __restrict__
// Blocks run one at a time, so one copy serves them all.
#define __shared__ static __attribute__((used))
// Unlike the keyword, the attribute may follow `static`.
#define alignas(bytes) __attribute__((aligned(bytes)))
#define __align__(bytes) alignas(bytes)

// The linker's bounds of the variables without an initialiser, which are exactly the __shared__ ones.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {

template <class To, class From>
To reinterpret(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(To) < sizeof(From) ? sizeof(To) : sizeof(From));
    return to;
}

template <class T>
T shuffle(unsigned mask, T value, unsigned source_lane, int line) {
    return reinterpret<T>(warp_shuffle(mask, reinterpret<Word>(value), source_lane, line));
}

template <auto kernel>
struct Entry;

template <class... Parameters, void (*kernel)(Parameters...)>
struct Entry<kernel> {
    static_assert(((sizeof(Parameters) == sizeof(Word)) && ...), "every parameter must be 8 bytes wide");

    template <class... Values>
    static void call(const Word* arguments, Values... values) {
        if constexpr (sizeof...(Values) == sizeof...(Parameters))
            kernel(reinterpret<Parameters>(values)...);
        else
            call(arguments + 1, values..., *arguments);
    }

    static constexpr Kernel description{call<>, sizeof...(Parameters), __bss_start, _end};
};

}  // namespace emulator

#define EMULATE(kernel) extern "C" const emulator::Kernel emulated_##kernel = emulator::Entry<kernel>::description;

namespace {

using size_t = decltype(sizeof(0));
constexpr int warpSize = 32;

#define VECTORS(name, T)                                                             \
    struct alignas(2 * sizeof(T)) name##2 { T x, y; };                               \
    struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; }; \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(uchar, unsigned char) VECTORS(ushort, unsigned short)
#undef VECTORS

// Synchronisation. The caller's line tells barriers apart, and goes into the description of a fault.

#define LINE int line = __builtin_LINE()
inline void __syncthreads(LINE) { emulator::block_barrier(false, line); }
inline int __syncthreads_count(int vote, LINE) { return emulator::block_barrier(vote, line); }
inline int __syncthreads_or(int vote, LINE) { return emulator::block_barrier(vote, line) != 0; }
inline int __syncthreads_and(int vote, LINE) { return emulator::block_barrier(!vote, line) == 0; }
inline void __syncwarp(unsigned mask = ~0u, LINE) { emulator::warp_ballot(mask, false, line); }
inline unsigned __ballot_sync(unsigned mask, int vote, LINE) { return emulator::warp_ballot(mask, vote, line); }
inline int __any_sync(unsigned mask, int vote, LINE) { return emulator::warp_ballot(mask, vote, line) != 0; }
inline int __all_sync(unsigned mask, int vote, LINE) { return emulator::warp_ballot(mask, !vote, line) == 0; }
inline void __threadfence() {}

template <class T>
T __shfl_sync(unsigned mask, T value, int source, int width = warpSize, LINE) {
    const int lane = threadIdx.x % warpSize;
    return emulator::shuffle(mask, value, (lane & -width) | (source & (width - 1)), line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, int width = warpSize, LINE) {
    const int lane = threadIdx.x % warpSize, source = lane ^ flipped;
    return emulator::shuffle(mask, value, source / width > lane / width ? lane : source, line);
}

template <class T>
T __shfl_down_sync(unsigned mask, T value, int delta, int width = warpSize, LINE) {
    const int lane = threadIdx.x % warpSize;
    return emulator::shuffle(mask, value, lane % width + delta < width ? lane + delta : lane, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int delta, int width = warpSize, LINE) {
    const int lane = threadIdx.x % warpSize;
    return emulator::shuffle(mask, value, lane % width >= delta ? lane - delta : lane, line);
}

// For whole warps only: any other mask is reported as a shuffle from an absent lane.
#define REDUCE(name, combined)                                               \
    template <class T>                                                       \
    T __reduce_##name##_sync(unsigned mask, T value, LINE) {                 \
        for (int step = warpSize / 2; step; step /= 2) {                     \
            const T other = __shfl_xor_sync(mask, value, step, warpSize, line); \
            value = combined;                                                \
        }                                                                    \
        return value;                                                        \
    }
REDUCE(min, other < value ? other : value) REDUCE(max, other > value ? other : value) REDUCE(add, other + value)
#undef REDUCE
#undef LINE

// Memory. Fibers switch only when they synchronise, so every update is atomic.

template <class T>
T __ldg(const T* address) { return *address; }

template <class T, class Value>
T atomicAdd(T* address, Value value) {
    const T old = *address;
    *address = old + T(value);
    return old;
}

inline float __int_as_float(int bits) { return emulator::reinterpret<float>(bits); }
inline float __uint_as_float(unsigned bits) { return emulator::reinterpret<float>(bits); }
inline int __float_as_int(float value) { return emulator::reinterpret<int>(value); }
inline unsigned __float_as_uint(float value) { return emulator::reinterpret<unsigned>(value); }
inline double __longlong_as_double(long long bits) { return emulator::reinterpret<double>(bits); }
inline long long __double_as_longlong(double value) { return emulator::reinterpret<long long>(value); }

// Mathematics.

#define MATHS(name, parameters, ...)                                                      \
    inline float name parameters(float) { return __builtin_##name##f(__VA_ARGS__); }      \
    inline float name##f parameters(float) { return __builtin_##name##f(__VA_ARGS__); }   \
    inline double name parameters(double) { return __builtin_##name(__VA_ARGS__); }
#define ONE(T) (T x)
#define TWO(T) (T x, T y)
#define THREE(T) (T x, T y, T z)
#define UNARY(name) MATHS(name, ONE, x)
#define BINARY(name) MATHS(name, TWO, x, y)
UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log10) UNARY(log1p) UNARY(sqrt) UNARY(cbrt)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan) UNARY(erf) UNARY(erfc)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(tgamma) UNARY(lgamma)
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(round) UNARY(rint) UNARY(nearbyint)
BINARY(pow) BINARY(fmax) BINARY(fmin) BINARY(fmod) BINARY(remainder) BINARY(atan2) BINARY(hypot)
BINARY(copysign) BINARY(nextafter) MATHS(fma, THREE, x, y, z)
#undef MATHS
#undef ONE
#undef TWO
#undef THREE
#undef UNARY
#undef BINARY

inline float pow(float x, int n) { return powf(x, n); }
inline double pow(double x, int n) { return pow(x, double(n)); }
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __expf(float x) { return exp(x); }
inline float __logf(float x) { return log(x); }
inline float __log2f(float x) { return log2(x); }
inline float __fdividef(float x, float y) { return x / y; }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }

template <class T> bool isnan(T x) { return __builtin_isnan(x); }
template <class T> bool isinf(T x) { return __builtin_isinf(x); }
template <class T> bool isfinite(T x) { return __builtin_isfinite(x); }
template <class T> bool signbit(T x) { return __builtin_signbit(x); }

// As in CUDA, a NaN loses to a number.
template <class A, class B> auto min(A a, B b) -> decltype(a + b) { return b < a || a != a ? b : a; }
template <class A, class B> auto max(A a, B b) -> decltype(a + b) { return b > a || a != a ? b : a; }
template <class T> T abs(T x) { return x <= 0 ? 0 - x : x; }

}  // namespace
