// Convolution, by Winograd's transform of tiles or as a product with patches. Either way gives the
// results, or from their gradient the weight's. TILE and the transform's matrices come from Python.

typedef struct {
    long parts, finds_weight;
    long images, height, width, inputs, outputs, kernel, stride, padding;
    float *to_points;  // [points, taps]: the transform of a kernel. Without one, it is by patches.
    float *maps, *results, *weight;
    long output_stride, input_stride, row_stride, column_stride;  // Of the weight.
} Convolution;

typedef struct {
    Convolution c;
    long down, across;  // The size of a result.
    long taps_size, scratch_size;
    float *taps;           // [taps, inputs, outputs]. Each part finds its own gradient of them.
    float *scratch;        // Each part has its own.
    long *rows, *columns;  // Of the left matrix in each product.
} Plan;

enum { BLOCK = 16, MOST_POINTS = (TILE + 4) * (TILE + 4) };  // Tiles at a time, and points in one.

// Of `matrix` [height, width] or its transpose: `matrix @ square @ matrix.T`, a vector of channels
// at a time. The squares' entries are at `from[i] + start` and `to[i] + end`.
#define TRANSFORM(name, height, width, entry)                                                     \
    static void name(float *const *from, long start, float *const *to, long end, long channels) { \
        EACH_VECTOR(c, channels) {                                                                \
            Vector half[width][height], line[width];                                              \
            EACH(j, width) {                                                                      \
                UNROLLED(k, width) line[k] = AT(from[k * (width) + j] + start + c);               \
                UNROLLED(i, height) COMBINE(half[j][i], width, entry);                            \
            }                                                                                     \
            EACH(j, height) {                                                                     \
                UNROLLED(k, width) line[k] = half[k][j];                                          \
                UNROLLED(i, height) COMBINE(AT(to[j * (height) + i] + end + c), width, entry);    \
            }                                                                                     \
        }                                                                                         \
    }
// Adding to minus zero changes nothing, so the compiler leaves it out, as it does zero entries.
#define COMBINE(target, width, entry)               \
    {                                               \
        Vector sum = -(Vector){0};                  \
        UNROLLED(k, width)                          \
            if (entry != 0) sum += entry * line[k]; \
        target = sum;                               \
    }
#define TRANSFORMS(n)                                                      \
    TRANSFORM(from_inputs##n, TILE + n - 1, TILE + n - 1, INPUTS##n[i][k]) \
    TRANSFORM(from_outputs##n, TILE + n - 1, TILE, POWERS##n[i][k])        \
    TRANSFORM(to_outputs##n, TILE, TILE + n - 1, POWERS##n[k][i])
TRANSFORMS(3)
TRANSFORMS(5)

// The pixels of a square of a map, with `outside` for those beyond its edge.
static void locate(float **pixels, long side, float *map, long top, long left, long height,
                   long width, long channels, float *outside) {
    EACH(i, side)
        EACH(j, side) {
            unsigned long y = top + i, x = left + j;
            *pixels++ = y < (unsigned long)height && x < (unsigned long)width
                            ? map + (y * width + x) * channels
                            : outside;
        }
}

// A point's values lie a little further apart than they need, or all would share one set of the
// cache.
INLINE long plane(long channels) { return BLOCK * channels + 2 * LANES; }

INLINE long tiles_along(long size) { return (size + TILE - 1) / TILE; }

static void convolve_tiles(const void *job, long part, long first, long end) {
    const Plan *plan = job;
    const Convolution c = plan->c;
    const long side = TILE + c.kernel - 1, points = side * side, size = c.inputs * c.outputs;
    const long down = tiles_along(plan->down), across = tiles_along(plan->across),
               taps = c.kernel * c.kernel;
    float *kernels = plan->scratch + part * plan->scratch_size;
    float *zeros = kernels + points * size, *discarded = zeros + c.inputs + c.outputs;
    long by_point[MOST_POINTS], by_tap[MOST_POINTS];
    EACH(p, points) by_point[p] = p * taps, by_tap[p] = p;
    // Each thread transforms the kernels, which is quicker than fetching them from another's cache.
    if (!c.finds_weight)
        for (long p = 0; p < points; p += 4)
            multiply((Matrix){c.to_points, by_point + p, by_tap, least(4, points - p), taps},
                     plan->taps, kernels + p * size, size, 0);
    float *inputs[MOST_POINTS], *outputs[MOST_POINTS], *pixels[MOST_POINTS];
    EACH(i, c.inputs + c.outputs) zeros[i] = 0;
    EACH(p, points) {
        inputs[p] = discarded + c.outputs + p * plane(c.inputs);
        outputs[p] = inputs[0] + points * plane(c.inputs) + p * plane(c.outputs);
    }
    for (long block = first; block < end; block += BLOCK) {
        long count = least(BLOCK, end - block), image[BLOCK], top[BLOCK], left[BLOCK];
        EACH(t, count) {
            long row = (block + t) / across;
            image[t] = row / down, top[t] = row % down * TILE,
            left[t] = (block + t) % across * TILE;
            locate(pixels, side, c.maps + image[t] * c.height * c.width * c.inputs,
                   top[t] - c.padding, left[t] - c.padding, c.height, c.width, c.inputs, zeros);
            (c.kernel == 3 ? from_inputs3 : from_inputs5)(pixels, 0, inputs, t * c.inputs,
                                                          c.inputs);
        }
        Matrix tiles = {0, plan->rows, plan->columns, count, c.inputs};
        if (!c.finds_weight)
            EACH(p, points) {
                tiles.values = inputs[p];
                multiply(tiles, kernels + p * size, outputs[p], c.outputs, 0);
            }
        EACH(t, count) {
            locate(pixels, TILE, c.results + image[t] * plan->down * plan->across * c.outputs,
                   top[t], left[t], plan->down, plan->across, c.outputs,
                   c.finds_weight ? zeros : discarded);
            if (c.finds_weight)
                (c.kernel == 3 ? from_outputs3 : from_outputs5)(pixels, 0, outputs, t * c.outputs,
                                                                c.outputs);
            else
                (c.kernel == 3 ? to_outputs3 : to_outputs5)(outputs, t * c.outputs, pixels, 0,
                                                            c.outputs);
        }
        if (c.finds_weight)
            EACH(p, points) {
                tiles.values = inputs[p];
                multiply(transposed(tiles), outputs[p], kernels + p * size, c.outputs,
                         block > first);
            }
    }
    if (c.finds_weight)
        for (long p = 0; p < points; p += side)
            multiply((Matrix){c.to_points, by_tap, by_point + p, taps, side}, kernels + p * size,
                     plan->taps + part * plan->taps_size, size, p > 0);
}

static void convolve_patches(const void *job, long part, long first, long end) {
    const Plan *plan = job;
    const Convolution c = plan->c;
    const long line = c.width * c.inputs, padded_line = line + 2 * c.padding * c.inputs;
    float *padded = plan->scratch + part * plan->scratch_size;
    float *kernels = plan->taps + c.finds_weight * part * plan->taps_size;
    Matrix patches = {padded, plan->rows, plan->columns, plan->down * plan->across,
                      c.kernel * c.kernel * c.inputs};
    __builtin_memset(padded, 0, plan->scratch_size * sizeof(float));
    for (long image = first; image < end; image++) {
        float *result = c.results + image * patches.height * c.outputs;
        EACH(y, c.height)
            __builtin_memcpy(padded + (y + c.padding) * padded_line + c.padding * c.inputs,
                             c.maps + (image * c.height + y) * line, line * sizeof(float));
        if (c.finds_weight)
            multiply(transposed(patches), result, kernels, c.outputs, image > first);
        else
            multiply(patches, kernels, result, c.outputs, 0);
    }
}

// Between the weight and `taps` [kernel, kernel, inputs, outputs], in the direction that the job
// asks.
static void move_taps(Convolution c, float *taps) {
    EACH(y, c.kernel)
        EACH(x, c.kernel)
            EACH(i, c.inputs) {
                float *weight =
                    c.weight + y * c.row_stride + x * c.column_stride + i * c.input_stride;
                if (c.finds_weight)
                    EACH(o, c.outputs) weight[o * c.output_stride] = *taps++;
                else
                    EACH(o, c.outputs) *taps++ = weight[o * c.output_stride];
            }
}

int convolve(const Convolution *job) {
    const Convolution c = *job;
    const long tall = c.height + 2 * c.padding, wide = c.width + 2 * c.padding,
               line = c.kernel * c.inputs;
    Plan plan = {c, (tall - c.kernel) / c.stride + 1, (wide - c.kernel) / c.stride + 1,
                 c.kernel * line * c.outputs};
    long count = c.images, rows = plan.down * plan.across, columns = c.kernel * line;
    plan.scratch_size = tall * wide * c.inputs;
    if (c.to_points) {
        const long points = (TILE + c.kernel - 1) * (TILE + c.kernel - 1);
        count *= tiles_along(plan.down) * tiles_along(plan.across), rows = BLOCK,
                                                                    columns = c.inputs;
        plan.scratch_size =
            points * c.inputs * c.outputs + (points + 1) * (plane(c.inputs) + plane(c.outputs));
    }
    const long parts = least(c.parts, count), floats = parts * (plan.taps_size + plan.scratch_size);
    if (posix_memalign((void **)&plan.taps, 64,
                       (floats + 1) * sizeof(float) + (rows + columns) * sizeof(long)))
        return 1;
    plan.scratch = plan.taps + parts * plan.taps_size;
    plan.rows = (long *)(plan.taps + floats + floats % 2), plan.columns = plan.rows + rows;
    EACH(i, rows)
        plan.rows[i] =
            (c.to_points ? i : (i / plan.across * wide + i % plan.across) * c.stride) * c.inputs;
    EACH(i, columns) plan.columns[i] = i / line * wide * c.inputs + i % line;

    if (!c.finds_weight) move_taps(c, plan.taps);
    in_parts(c.to_points ? convolve_tiles : convolve_patches, &plan, count, parts);
    if (c.finds_weight) {
        EACH(part, parts - 1)
            EACH_VECTOR(i, plan.taps_size)
                AT(plan.taps + i) += AT(plan.taps + (part + 1) * plan.taps_size + i);
        move_taps(c, plan.taps);
    }
    free(plan.taps);
    return 0;
}
