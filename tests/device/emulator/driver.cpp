// A stand-in for libcuda.so.1, with as much as PyCUDA and kgen call. harness.py adds stubs for the rest.
//
// Streams are lazy: work runs only when something waits for it. So a missing wait gives a wrong result.
// A stream can be captured in a graph. What a driver forbids meanwhile fails, and spoils the capture.
#include <cuda.h>
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "launch.h"

struct CUgraph_st { std::vector<std::function<void()>> nodes; CUstreamCaptureMode mode; bool is_spoilt; };
struct CUstream_st {
    bool is_blocking = false, is_destroyed = false;
    CUgraph capture = nullptr;
    std::deque<std::function<void()>> pending;
    size_t given = 0, done = 0;

    void add(std::function<void()> work) { pending.push_back(std::move(work)), given++; }
    void run_to(size_t mark)
    {
        while (done < mark) {
            const auto work = std::move(pending.front());
            pending.pop_front(), done++;
            work();
        }
    }
};
struct CUevent_st { CUstream stream; size_t mark; CUgraph capture; };
struct CUctx_st {};

namespace {

std::recursive_mutex lock;
CUctx_st primary;
CUstream_st default_stream;
auto &streams = *new std::set<CUstream>{&default_stream};
auto &owners = *new std::map<CUdeviceptr, CUcontext>;
thread_local struct { CUcontext stack[16]; int depth; } contexts;
thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
long waits, events;

CUstream resolve(CUstream stream) { return size_t(stream) <= 2 ? &default_stream : stream; }
CUcontext current() { return contexts.depth ? contexts.stack[contexts.depth - 1] : nullptr; }
void finish(CUstream stream) { resolve(stream)->run_to(resolve(stream)->given); }

void finish_all()
{
    for (CUstream stream : streams)
        finish(stream);
}

template <class Work> CUresult locked(Work work)
{
    std::lock_guard guard(lock);
    work();
    return CUDA_SUCCESS;
}

template <class Work> CUresult in_context(Work work) { return current() ? locked(work) : CUDA_ERROR_INVALID_CONTEXT; }

int setting(const char *name, int otherwise) { return std::getenv(name) ? std::atoi(std::getenv(name)) : otherwise; }

const bool is_idle = setting("EMULATOR_IDLE", 0);  // streams drop their work, which leaves the host's time

CUresult spoil(CUgraph capture, CUresult error) { return capture->is_spoilt = true, error; }

template <class Test> CUresult spoil_if(CUresult error, Test test)
{
    std::lock_guard guard(lock);
    for (CUstream stream : streams)
        if (stream->capture && test(stream))
            return spoil(stream->capture, error);
    return CUDA_SUCCESS;
}

// For allocating, loading and waiting. A capture in the thread-local mode is taken for a global one.
CUresult check_unsafe()
{
    return spoil_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream stream) {
        return thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED && stream->capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED;
    });
}

CUresult check_stream(CUstream stream)
{
    if (!current())
        return CUDA_ERROR_INVALID_CONTEXT;
    if (resolve(stream) == &default_stream)
        return spoil_if(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, [](CUstream other) { return other->is_blocking; });
    return stream->is_destroyed ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

#define TRY(check) if (const CUresult error = check) return error

template <class Work> CUresult enqueue(CUstream stream, Work work)
{
    std::lock_guard guard(lock);
    TRY(check_stream(stream));
    if (const CUgraph capture = resolve(stream)->capture)
        return capture->nodes.push_back(work), capture->is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    if (!is_idle)
        resolve(stream)->add(work);
    return CUDA_SUCCESS;
}

template <class T> CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream)
{
    return to % sizeof(T) ? CUDA_ERROR_INVALID_VALUE : enqueue(stream, [=] { std::fill_n((T *)to, count, value); });
}

}  // namespace

#define ANYWHERE(...) { return locked([&] { __VA_ARGS__; }); }
#define IN_CONTEXT(...) { return in_context([&] { __VA_ARGS__; }); }

extern "C" long emulator_waits() { return waits; }  // how often the host has waited for the device
extern "C" long emulator_events() { return events; }  // how many have been recorded

CUresult cuInit(unsigned) { return CUresult(setting("EMULATOR_INIT_STATUS", 0)); }
CUresult cuDriverGetVersion(int *version) ANYWHERE(*version = CUDA_VERSION)
CUresult cuGetErrorString(CUresult, const char **text) ANYWHERE(*text = "an error in the emulator")
CUresult cuDeviceGetCount(int *count) ANYWHERE(*count = 1)
CUresult cuDeviceGet(CUdevice *device, int ordinal) ANYWHERE(*device = ordinal)
CUresult cuDeviceGetName(char *name, int size, CUdevice) ANYWHERE(std::strncpy(name, "the emulator", size))
CUresult cuDeviceComputeCapability(int *major, int *minor, CUdevice) ANYWHERE(*major = 9, *minor = 0)

// A small device, so that modest arrays reach every variant.
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice)
{
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 4; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *value = 32; break;
    default: *value = 1024;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice) ANYWHERE(*context = &primary)
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice) { return cuCtxPushCurrent(*context = new CUctx_st); }
CUresult cuCtxPushCurrent(CUcontext context) ANYWHERE(contexts.stack[contexts.depth++] = context)
CUresult cuCtxPopCurrent(CUcontext *context) IN_CONTEXT(*context = current(), contexts.depth--)
CUresult cuCtxGetCurrent(CUcontext *context) ANYWHERE(*context = current())
CUresult cuCtxSetCurrent(CUcontext context) ANYWHERE(contexts.depth -= contexts.depth > 0, cuCtxPushCurrent(context))
CUresult cuCtxGetDevice(CUdevice *device) IN_CONTEXT(*device = 0)

CUresult cuCtxSynchronize()
{
    TRY(spoil_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [](CUstream) { return true; }));
    IN_CONTEXT(waits++, finish_all())
}

// Exactly as long as asked, but for whole words, and full of rubbish.
CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    void *memory;
    TRY(check_unsafe());
    if (size > size_t(setting("EMULATOR_MEGABYTES", 8192)) << 20 || posix_memalign(&memory, 256, (size + 3) / 4 * 4))
        return CUDA_ERROR_OUT_OF_MEMORY;
    std::memset(memory, 0xab, std::min(size, size_t(1) << 26));
    IN_CONTEXT(owners[*address = CUdeviceptr(memory)] = current())
}

CUresult cuMemFree(CUdeviceptr address)
{
    TRY(check_unsafe());
    IN_CONTEXT(finish_all(), owners.erase(address), std::free((void *)address))
}

CUresult cuPointerGetAttribute(void *result, CUpointer_attribute attribute, CUdeviceptr address)
ANYWHERE(if (attribute == CU_POINTER_ATTRIBUTE_CONTEXT) *(CUcontext *)result = std::prev(owners.upper_bound(address))->second;
         else *(int *)result = 0)

// A graph keeps the host's address, and not the bytes.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    if (resolve(stream)->capture)
        return enqueue(stream, [=] { std::memcpy((void *)to, from, size); });
    return enqueue(stream, [to, bytes = std::string((const char *)from, size)] { bytes.copy((char *)to, bytes.size()); });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    return enqueue(stream, [=] { std::memcpy(to, (void *)from, size); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count, CUstream stream) { return fill(to, value, count, stream); }
CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count, CUstream stream) { return fill(to, value, count, stream); }
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) { return fill(to, value, count, stream); }
CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) IN_CONTEXT(finish(0), std::memcpy((void *)to, from, size))
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) IN_CONTEXT(waits++, finish(0), std::memcpy(to, (void *)from, size))
CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size) IN_CONTEXT(finish(0), std::memcpy((void *)to, (void *)from, size))

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
IN_CONTEXT(streams.insert(*stream = new CUstream_st{!(flags & CU_STREAM_NON_BLOCKING)}))
CUresult cuStreamDestroy(CUstream stream) IN_CONTEXT(stream->is_destroyed = true)

CUresult cuStreamSynchronize(CUstream stream)
{
    TRY(check_stream(stream));
    TRY(spoil_if(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, [=](CUstream other) { return other == stream; }));
    TRY(check_unsafe());
    IN_CONTEXT(waits++, finish(stream))
}

CUresult cuEventCreate(CUevent *event, unsigned) IN_CONTEXT(*event = new CUevent_st{&default_stream, 0})
CUresult cuEventDestroy(CUevent event) IN_CONTEXT(delete event)
CUresult cuEventRecord(CUevent event, CUstream stream)
IN_CONTEXT(events++, *event = {resolve(stream), resolve(stream)->given, resolve(stream)->capture})

// Unlike a driver, this lets no other stream join a capture.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned)
{
    if (const CUgraph capture = resolve(stream)->capture; capture != event->capture)
        return spoil(capture ? capture : event->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return enqueue(stream, [recorded = *event] { recorded.stream->run_to(recorded.mark); });
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    if (resolve(stream) == &default_stream || stream->capture)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    IN_CONTEXT(stream->capture = new CUgraph_st{{}, mode, false})
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status)
{
    TRY(check_stream(stream));
    const CUgraph capture = resolve(stream)->capture;
    IN_CONTEXT(*status = CUstreamCaptureStatus(capture ? 1 + capture->is_spoilt : 0))
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    std::lock_guard guard(lock);
    *graph = std::exchange(resolve(stream)->capture, nullptr);
    return !*graph ? CUDA_ERROR_ILLEGAL_STATE : (*graph)->is_spoilt ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) ANYWHERE(std::swap(*mode, thread_mode))
CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long)
IN_CONTEXT(*ready = (CUgraphExec) new CUgraph_st(*graph))

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream)
{
    for (const auto &node : ((CUgraph)ready)->nodes)
        TRY(enqueue(stream, node));
    return CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    TRY(check_unsafe());
    const auto *header = (const Elf64_Ehdr *)image;
    const ssize_t size = header->e_shoff + header->e_shnum * header->e_shentsize;
    static int count;
    char path[64];
    std::lock_guard guard(lock);
    std::snprintf(path, sizeof path, "/tmp/kgen-emulated-%d-XXXXXX", count++);
    const int file = mkstemp(path);
    *module = write(file, image, size) == size ? (CUmodule)dlopen(path, RTLD_NOW) : nullptr;
    close(file), unlink(path);
    if (!*module)
        std::fprintf(stderr, "emulator: %s\n", dlerror());
    return !current() ? CUDA_ERROR_INVALID_CONTEXT : *module ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned, CUjit_option *, void **values)
{
    values[1] = values[3] = nullptr;  // the lengths of PyCUDA's two logs
    return cuModuleLoadData(module, image);
}

CUresult cuModuleUnload(CUmodule) IN_CONTEXT(finish_all())

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    return (*function = (CUfunction)dlsym(module, name)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncSetBlockShape(CUfunction, int, int, int) { return CUDA_SUCCESS; }

CUresult cuLaunchKernel(CUfunction function, unsigned grid, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                        unsigned, CUstream stream, void **, void **extra)
{
    if (is_idle)
        return check_stream(stream);
    const Launch launch{function, grid, threads, {(const char *)extra[1], *(size_t *)extra[3]}};
    if (grid == 0 || grid >> 31 || launch.parameter.size() > 32764)
        return CUDA_ERROR_INVALID_VALUE;
    return enqueue(stream, [launch] { launch.run(); });
}
