// What the kernels share. They are joined after this file, and compiled as one.
//
// Each works on an image or a few tiles at a time, so that all that lies between its steps stays in
// the cache. Maps are float32 [images, height, width, channels]. An exported function takes a
// struct of 8-byte fields, and returns whether memory ran out.

#define INLINE static inline __attribute__((always_inline))
#define EACH(i, count) for (long i = 0; i < (count); i++)
#define UNROLLED(i, count) _Pragma("GCC unroll 9") EACH(i, count)
#define LANES 8
#define EACH_VECTOR(i, count) for (long i = 0; i < (count); i += LANES)
#define AT(address) (*(Stored *)(address))

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef Vector Stored __attribute__((aligned(4), may_alias));
typedef int Mask __attribute__((vector_size(4 * LANES)));

// Declared here, so that a compiler without the C library's headers will do.
int posix_memalign(void **, unsigned long, unsigned long);
void free(void *);

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE Vector where(Mask is, Vector a, Vector b) {
    return (Vector)((is & (Mask)a) | (~is & (Mask)b));
}

// Threads. Work is cut into one part for each, so a result doesn't depend on which takes which.

// Those of torch's own OpenMP.
void (*start_threads)(void (*)(void *), void *, unsigned, unsigned);

typedef void Work(const void *job, long part, long first, long end);
typedef struct {
    Work *work;
    const void *job;
    long count, parts, next;
} Parts;

static void take_parts(void *shared) {
    Parts *all = shared;
    for (long part; (part = __atomic_fetch_add(&all->next, 1, __ATOMIC_RELAXED)) < all->parts;)
        all->work(all->job, part, all->count * part / all->parts,
                  all->count * (part + 1) / all->parts);
}

static void in_parts(Work *work, const void *job, long count, long parts) {
    Parts all = {work, job, count, parts, 0};
    if (parts > 1)
        start_threads(take_parts, &all, parts, 0);
    else
        take_parts(&all);
}

// Matrix products. Entry (i, k) of the left matrix is at `rows[i] + columns[k]`, so it can be
// transposed, or be the overlapping patches of an image, without a copy.

typedef struct {
    const float *values;
    const long *rows, *columns;
    long height, width;
} Matrix;

INLINE Matrix transposed(Matrix m) {
    return (Matrix){m.values, m.columns, m.rows, m.width, m.height};
}

INLINE void multiply_strip(int vectors, const Matrix *left, const float *right, float *result,
                           long width, int adds) {
    const long height = left->height, depth = left->width, *columns = left->columns;
    for (long top = 0; top < height; top += 4) {
        const float *rows[4];
        Vector sums[4][2] = {0};
        UNROLLED(i, 4) rows[i] = left->values + left->rows[least(top + i, height - 1)];
        EACH(k, depth)
            UNROLLED(i, 4)
                UNROLLED(j, vectors)
                    sums[i][j] += rows[i][columns[k]] * AT(right + k * width + j * LANES);
        UNROLLED(i, 4)
            if (top + i < height)
                UNROLLED(j, vectors) {
                    float *target = result + (top + i) * width + j * LANES;
                    if (adds) sums[i][j] += AT(target);
                    AT(target) = sums[i][j];
                }
    }
}

// `right` and `result` are dense, and `width` wide.
static void multiply(Matrix left, const float *right, float *result, long width, int adds) {
    long j = 0;
    for (; j + 2 * LANES <= width; j += 2 * LANES)
        multiply_strip(2, &left, right + j, result + j, width, adds);
    if (j < width) multiply_strip(1, &left, right + j, result + j, width, adds);
}
