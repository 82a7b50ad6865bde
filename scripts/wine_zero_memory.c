// Direct3D 12 gives new resources zeroed memory, and wgpu clears buffers by copying from one.
// Wine passes on what lavapipe gives, which is a used range of one file. Preloaded, this zeroes it.
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// Lavapipe maps each allocation once, as it makes it.
void *mmap64(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    char link[32], name[64] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (file >= 0 && readlink(link, name, sizeof name - 1) > 0 && strstr(name, "memfd:allocation fd"))
        fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
    return (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
}
