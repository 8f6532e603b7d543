// A round of routing with shared matrices, for one type of child in one image at a time:
// `softmax(wanted @ children) @ children.T`, with the softmax over parents.

typedef struct {
    long parts, count, parents, dimension, positions, has_none_slot;
    float *wanted;                     // [count, parents, dimension]
    float *children;                   // [count, dimension, positions]
    float *weighted;                   // [count, parents, dimension]
    float *for_wanted, *for_children;  // Then `weighted` is their gradient.
} Round;

typedef struct {
    Round r;
    long width, scratch_size, *rows, *columns;
    float *scratch;
} Routing;

// For x <= 0: two to a whole power, times the series of what is left.
INLINE Vector exponential(Vector x) {
    const float rounder = 3 << 22;  // Adding it leaves the nearest whole number in the last bits.
    Vector shifted = x * 1.44269504f + rounder, power = shifted - rounder;
    Vector rest = x - power * 0.693359375f + power * 2.12194440e-4f, series = (Vector){0} + 1;
    UNROLLED(i, 7) series = 1 + rest * (1.0f / (7 - i)) * series;
    typedef unsigned Bits __attribute__((vector_size(4 * LANES)));
    return where(x < -87, (Vector){0}, series * (Vector)(((Bits)shifted + 127) << 23));
}

// `left @ right.T`, for a few rows that are `width` long.
static void dot_rows(const float *left, long lefts, const float *right, long rights, long width,
                     float *result) {
    EACH(i, lefts)
        EACH(j, rights) {
            Vector s = {0};
            EACH_VECTOR(p, width) s += AT(left + i * width + p) * AT(right + j * width + p);
            *result++ = ((s[0] + s[4]) + (s[1] + s[5])) + ((s[2] + s[6]) + (s[3] + s[7]));
        }
}

static void route_children(const void *job, long part, long first, long end) {
    const Routing *all = job;
    const Round r = all->r;
    const long width = all->width, line = r.positions * sizeof(float),
               size = r.parents * r.dimension;
    // Rows are filled up to whole vectors with children of zero, which add to nothing.
    float *children = all->scratch + part * all->scratch_size,
          *for_children = children + r.dimension * width;
    float *couplings = for_children + r.dimension * width,
          *for_logits = couplings + r.parents * width;
    __builtin_memset(children, 0, r.dimension * width * sizeof(float));
    for (long item = first; item < end; item++) {
        Matrix wanted = {r.wanted + item * size, all->rows, all->columns, r.parents, r.dimension},
               gradient = wanted;
        EACH(d, r.dimension)
            __builtin_memcpy(children + d * width,
                             r.children + (item * r.dimension + d) * r.positions, line);
        multiply(wanted, children, couplings, width, 0);
        EACH_VECTOR(p, width) {
            float *column = couplings + p;
            Vector peak = {0}, total = {0};
            if (!r.has_none_slot) peak = AT(column);
            EACH(j, r.parents)
                peak = where(AT(column + j * width) > peak, AT(column + j * width), peak);
            if (r.has_none_slot) total = exponential(-peak);
            EACH(j, r.parents)
                total += AT(column + j * width) = exponential(AT(column + j * width) - peak);
            total = 1 / total;
            EACH(j, r.parents) AT(column + j * width) *= total;
        }
        if (!r.for_wanted) {
            dot_rows(couplings, r.parents, children, r.dimension, width, r.weighted + item * size);
            continue;
        }
        gradient.values = r.weighted + item * size;
        multiply(gradient, children, for_logits, width, 0);
        EACH_VECTOR(p, width) {
            Vector mean = {0};
            EACH(j, r.parents)
                mean += AT(couplings + j * width + p) * AT(for_logits + j * width + p);
            EACH(j, r.parents)
                AT(for_logits + j * width + p) =
                    AT(couplings + j * width + p) * (AT(for_logits + j * width + p) - mean);
        }
        dot_rows(for_logits, r.parents, children, r.dimension, width, r.for_wanted + item * size);
        multiply(transposed(gradient), couplings, for_children, width, 0);
        multiply(transposed(wanted), for_logits, for_children, width, 1);
        EACH(d, r.dimension)
            __builtin_memcpy(r.for_children + (item * r.dimension + d) * r.positions,
                             for_children + d * width, line);
    }
}

int route(const Round *job) {
    const Round r = *job;
    const long width = (r.positions + LANES - 1) / LANES * LANES, parts = least(r.parts, r.count);
    Routing all = {r, width, 2 * (r.dimension + r.parents) * width};
    const long floats = parts * all.scratch_size, offsets = r.parents + r.dimension;
    if (posix_memalign((void **)&all.scratch, 64, floats * sizeof(float) + offsets * sizeof(long)))
        return 1;
    all.rows = (long *)(all.scratch + floats), all.columns = all.rows + r.parents;
    EACH(j, r.parents) all.rows[j] = j * r.dimension;
    EACH(d, r.dimension) all.columns[d] = d;
    in_parts(route_children, &all, r.count, parts);
    free(all.scratch);
    return 0;
}
