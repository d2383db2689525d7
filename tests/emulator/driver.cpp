// A stand-in for libcuda.so.1: the calls that the two loaders make, as strict as a driver about contexts.
#include <dlfcn.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "scheduler.h"

namespace {

// CUresult, from cuda.h.
enum Status {
    success = 0,
    invalid_value = 1,
    invalid_device = 101,
    invalid_image = 200,
    invalid_context = 201,
    invalid_handle = 400,
    not_found = 500,
    launch_failed = 719,
    not_supported = 801,
};

struct Context {};
struct Image {
    std::string cubin;
    void* library;
};
struct Module {
    void* library;
    Context* context;
};
struct Function {
    const emulator::Kernel* kernel;
    Context* context;
};

constexpr int device_count = 2;
Context primary_contexts[device_count];
std::mutex lock;  // launches run one at a time
std::deque<Image> images;
std::deque<Module> modules;
std::deque<Function> functions;
void* last_stream;

thread_local std::vector<Context*> context_stack;
thread_local std::string last_error;
thread_local int capture_mode;

Status fail(Status status, const std::string& description) {
    last_error = description;
    return status;
}

Context* current_context() { return context_stack.empty() ? nullptr : context_stack.back(); }

}  // namespace

extern "C" {

// For the tests.

Status emulator_register(const char* cubin, size_t size, const char* library_path) {
    std::lock_guard guard(lock);
    void* library = dlopen(library_path, RTLD_NOW);
    if (!library) return fail(invalid_image, dlerror());
    images.push_front({{cubin, size}, library});
    return success;
}

void* emulator_last_stream() { return last_stream; }

int emulator_context_depth() { return context_stack.size(); }

// Every other entry point that PyCUDA links to leads here.
Status emulator_unsupported() { return fail(not_supported, "the stand-in driver lacks this call"); }

// The driver's interface.

Status cuInit(unsigned) { return success; }

Status cuDriverGetVersion(int* version) { return *version = 13000, success; }

Status cuGetErrorString(Status, const char** description) { return *description = last_error.c_str(), success; }

Status cuGetProcAddress_v2(const char* name, void** address, int, uint64_t, int* outcome) {
    void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    *address = dlsym(self, (std::string(name) + "_v2").c_str());
    if (!*address) *address = dlsym(self, name);
    if (outcome) *outcome = !*address;
    return success;
}

Status cuDeviceGet(int* device, int index) {
    if (index < 0 || index >= device_count) return fail(invalid_device, "invalid device ordinal");
    return *device = index, success;
}

Status cuDeviceGetAttribute(int* value, int attribute, int) {
    constexpr int capability_major = 75, capability_minor = 76;
    if (attribute != capability_major && attribute != capability_minor) return emulator_unsupported();
    return *value = attribute == capability_major ? 9 : 0, success;
}

Status cuDevicePrimaryCtxRetain(Context** context, int device) {
    return *context = &primary_contexts[device], success;
}

Status cuCtxPushCurrent_v2(Context* context) { return context_stack.push_back(context), success; }

Status cuCtxPopCurrent_v2(Context** context) {
    if (!current_context()) return fail(invalid_context, "no context to pop");
    if (context) *context = current_context();
    return context_stack.pop_back(), success;
}

Status cuThreadExchangeStreamCaptureMode(int* mode) { return std::swap(*mode, capture_mode), success; }

Status cuModuleLoadData(Module** module, const char* cubin) {
    std::lock_guard guard(lock);
    if (!current_context()) return fail(invalid_context, "no current context");
    for (const Image& image : images) {
        // Stops at the first difference, because the size of `cubin` is not known.
        if (std::mismatch(image.cubin.begin(), image.cubin.end(), cubin).first == image.cubin.end())
            return *module = &modules.emplace_back(Module{image.library, current_context()}), success;
    }
    return fail(invalid_image, "this cubin has no emulated build");
}

Status cuModuleLoadDataEx(Module** module, const char* cubin, unsigned count, const int* options, void** values) {
    constexpr int info_log_size = 4, error_log_size = 6;
    for (unsigned index = 0; index < count; ++index)
        if (options[index] == info_log_size || options[index] == error_log_size) values[index] = nullptr;
    return cuModuleLoadData(module, cubin);
}

Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
    std::lock_guard guard(lock);
    if (module->context != current_context()) return fail(invalid_context, "the module's context is not current");
    auto kernel = static_cast<emulator::Kernel*>(dlsym(module->library, ("emulated_" + std::string(name)).c_str()));
    if (!kernel) return fail(not_found, "named symbol not found");
    return *function = &functions.emplace_back(Function{kernel, module->context}), success;
}

Status cuFuncSetBlockShape(Function*, int, int, int) { return success; }

Status cuLaunchKernel(Function* function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                      unsigned block_y, unsigned block_z, unsigned dynamic_shared_bytes, void* stream,
                      void** pointers, void** extra) {
    std::lock_guard guard(lock);
    if (function->context != current_context()) return fail(invalid_handle, "the kernel's context is not current");
    if (grid_y != 1 || grid_z != 1 || block_y != 1 || block_z != 1 || dynamic_shared_bytes || pointers)
        return emulator_unsupported();
    if (blocks < 1 || blocks > INT32_MAX || threads < 1 || threads > 1024)
        return fail(invalid_value, "invalid launch shape");

    constexpr uintptr_t buffer_pointer = 1, buffer_size = 2;
    const emulator::Word* arguments = nullptr;
    size_t size = 0;
    for (; extra && *extra; extra += 2) {
        if (uintptr_t(*extra) == buffer_pointer) arguments = static_cast<emulator::Word*>(extra[1]);
        if (uintptr_t(*extra) == buffer_size) size = *static_cast<size_t*>(extra[1]);
    }
    const emulator::Kernel& kernel = *function->kernel;
    if (size != kernel.parameters * sizeof(emulator::Word))
        return fail(invalid_value, "the kernel takes " + std::to_string(kernel.parameters) + " arguments");

    last_stream = stream;
    const char* fault = emulator::run(kernel, blocks, threads, arguments);
    return fault ? fail(launch_failed, fault) : success;
}

}  // extern "C"
