// From the host's layout, a row at a time, to the device's, a sample at a time.
#include "common.cuh"

// A thread moves four neighbouring samples of a row, which is one 32-byte sector of the source.
KERNEL transpose(const double* values, long long rows, int samples, double* out) {
    const long long row = thread_number() % rows;
    const long long first = thread_number() / rows * 4;
    for (long long i = first; i < first + 4 && i < samples; ++i)
        out[i * rows + row] = values[row * samples + i];
}
