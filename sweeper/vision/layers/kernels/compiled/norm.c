// Batch norm, then the largest of each window of 1×1 or 2×2 pixels, then a ReLU if `rectifies`.

typedef struct {
    long parts, images, height, width, channels, window, rectifies, learns;
    double epsilon, momentum;
    float *maps, *results, *weight, *bias, *running_mean, *running_variance;
    float *mean, *inverse;  // What normalises: the mean and 1 / deviation, kept for the gradient.
    float *for_maps, *for_weight, *for_bias;  // Then `results` is their gradient.
} Norm;

typedef struct {
    Norm n;
    float *sums;
} Pass;  // Two sums for each image and channel.

// Around the image's first pixel, so that no digits cancel where the mean is far from zero.
static void sum_moments(const void *job, long part, long first, long end) {
    const Pass *pass = job;
    const long channels = pass->n.channels, pixels = pass->n.height * pass->n.width;
    for (long image = first; image < end; image++)
        EACH_VECTOR(c, channels) {
            const float *map = pass->n.maps + image * pixels * channels + c;
            Vector origin = AT(map), sum = {0}, squares = {0};
            EACH(p, pixels) {
                Vector apart = AT(map + p * channels) - origin;
                sum += apart, squares += apart * apart;
            }
            AT(pass->sums + 2 * image * channels + c) = sum;
            AT(pass->sums + (2 * image + 1) * channels + c) = squares;
        }
}

// Writes the results, or sends their gradient back to the pixels that made them and sums it.
INLINE void through_windows(const Pass *pass, long image, int window, int backward) {
    const Norm n = pass->n;
    const long down = n.height / window, across = n.width / window, line = n.width * n.channels;
    EACH_VECTOR(c, n.channels) {
        const Vector mean = AT(n.mean + c), scale = AT(n.weight + c) * AT(n.inverse + c),
                     bias = AT(n.bias + c), zero = {0};
        const Mask rectifies = (Mask){0} - (n.rectifies != 0);
        Vector sum = {0}, along = {0};
        float *result = n.results + image * down * across * n.channels + c;
        EACH(y, down)
            EACH(x, across) {
                const long corner =
                    (image * n.height + y * window) * line + x * window * n.channels + c;
                Vector best, its_input;
                Mask leads[4];
                UNROLLED(i, window * window) {
                    Vector centred = AT(n.maps + corner + i / 2 * line + i % 2 * n.channels) - mean;
                    Vector value = centred * scale + bias;
                    // As in torch, the first of equals wins, and so does NaN.
                    leads[i] = i ? (value > best) | (value != value) : ~(Mask){0};
                    best = i ? where(leads[i], value, best) : value;
                    its_input = i ? where(leads[i], centred, its_input) : centred;
                }
                Vector passed = best;
                if (backward) passed = AT(result);
                passed = where(rectifies & (best <= zero), zero, passed);
                if (backward) {
                    sum += passed, along += passed * its_input;
                    UNROLLED(later, window * window) {
                        const long i = window * window - 1 - later;
                        AT(n.for_maps + corner + i / 2 * line + i % 2 * n.channels) =
                            where(leads[i], passed, zero);
                        passed = where(leads[i], zero, passed);
                    }
                } else
                    AT(result) = passed;
                result += n.channels;
            }
        if (backward) {
            AT(pass->sums + 2 * image * n.channels + c) = sum;
            AT(pass->sums + (2 * image + 1) * n.channels + c) = along;
        }
    }
}

static void pass_windows(const void *job, long part, long first, long end) {
    const Norm *n = job;
    const long size = n->height * n->width * n->channels;
    for (long image = first; image < end; image++) {
        if (!n->for_maps)
            n->window == 1 ? through_windows(job, image, 1, 0) : through_windows(job, image, 2, 0);
        else if (n->window == 1)
            through_windows(job, image, 1, 1);
        else {
            // A last odd row or column is in no window.
            if (n->height % 2 || n->width % 2)
                __builtin_memset(n->for_maps + image * size, 0, size * sizeof(float));
            through_windows(job, image, 2, 1);
        }
    }
}

// From the gradient of the normalised values to that of the maps, which also move the statistics.
static void through_statistics(const void *job, long part, long first, long end) {
    const Norm n = *(const Norm *)job;
    const long size = n.height * n.width * n.channels;
    const float share = 1.0 / (n.images * n.height * n.width);
    for (long image = first; image < end; image++)
        EACH_VECTOR(c, n.channels) {
            const Vector mean = AT(n.mean + c), inverse = AT(n.inverse + c),
                         scale = AT(n.weight + c) * inverse;
            const Vector level = AT(n.for_bias + c) * share,
                         slope = AT(n.for_weight + c) * inverse * share;
            for (long at = image * size + c; at < (image + 1) * size; at += n.channels)
                AT(n.for_maps + at) =
                    (AT(n.for_maps + at) - level - (AT(n.maps + at) - mean) * slope) * scale;
        }
}

int normalise(const Norm *job) {
    const Norm n = *job;
    const long pixels = n.height * n.width, count = n.images * pixels,
               parts = least(n.parts, n.images);
    Pass pass = {n};
    if (posix_memalign((void **)&pass.sums, 64, 2 * n.images * n.channels * sizeof(float)))
        return 1;
    if (n.learns) in_parts(sum_moments, &pass, n.images, parts);
    if (!n.for_maps)
        EACH(c, n.channels) {
            double mean = n.running_mean[c], variance = n.running_variance[c];
            if (n.learns) {
                double total = 0, squares = 0;
                EACH(image, n.images) {
                    double origin = (double)n.maps[image * pixels * n.channels + c] - n.maps[c];
                    double sum = pass.sums[2 * image * n.channels + c];
                    total += sum + pixels * origin;
                    squares += pass.sums[(2 * image + 1) * n.channels + c] +
                               origin * (2 * sum + pixels * origin);
                }
                mean = n.maps[c] + total / count,
                variance = (squares - total * total / count) / count;
                if (variance < 0) variance = 0;
                const double unbiased = variance * count / (count - 1);
                n.running_mean[c] = n.momentum * mean + (1 - n.momentum) * n.running_mean[c];
                n.running_variance[c] =
                    n.momentum * unbiased + (1 - n.momentum) * n.running_variance[c];
            }
            n.mean[c] = mean, n.inverse[c] = 1 / __builtin_sqrt(variance + n.epsilon);
        }
    in_parts(pass_windows, &pass, n.images, parts);
    if (n.for_maps) {
        EACH(c, n.channels) {
            double sum = 0, along = 0;
            EACH(image, n.images) {
                sum += pass.sums[2 * image * n.channels + c];
                along += pass.sums[(2 * image + 1) * n.channels + c];
            }
            n.for_bias[c] = sum, n.for_weight[c] = along * n.inverse[c];
        }
        in_parts(through_statistics, &pass, n.images, parts);
    }
    free(pass.sums);
    return 0;
}
