/* One RNN layer in one direction, in float32. examples/c_kernel.py makes it a target. */

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum kind { TANH, RELU, GRU, LSTM };

static float sigmoid(float x) { return 1 / (1 + expf(-x)); }

/* y = w x + bias, where bias may be NULL */
static void affine(float *y, const float *w, const float *x, const float *bias, int rows, int columns) {
    for (int row = 0; row < rows; row++) {
        double sum = bias ? bias[row] : 0;
        for (int column = 0; column < columns; column++) sum += (double)w[row * columns + column] * x[column];
        y[row] = (float)sum;
    }
}

/* h and c are updated in place. `width` is that of h, which a projection makes less than `hidden`. Returns 0 if done. */
int layer(int kind, int reverse, int length, int batch, int features, int hidden, int width, const float *x, float *h,
          float *c, const float *w_ih, const float *w_hh, const float *b_ih, const float *b_hh, const float *w_hr,
          const int64_t *lengths, float *output) {
    int rows = hidden * (kind == LSTM ? 4 : kind == GRU ? 3 : 1);
    float *a = malloc(sizeof(float) * (2 * rows + hidden));
    if (!a) return 1;
    float *b = a + rows, *next = b + rows;
    for (int n = 0; n < batch; n++, h += width) {
        int steps = lengths ? (int)lengths[n] : length;
        for (int step = 0; step < steps; step++) {
            size_t place = (size_t)(reverse ? steps - 1 - step : step) * batch + n;
            affine(a, w_ih, x + place * features, b_ih, rows, features);
            affine(b, w_hh, h, b_hh, rows, width);
            for (int i = 0, j = hidden, k = 2 * hidden, l = 3 * hidden; i < hidden; i++, j++, k++, l++) {
                float first = a[i] + b[i];
                if (kind == LSTM) {
                    float *cell = c + n * hidden + i;
                    *cell = sigmoid(a[j] + b[j]) * *cell + sigmoid(first) * tanhf(a[k] + b[k]);
                    next[i] = sigmoid(a[l] + b[l]) * tanhf(*cell);
                } else if (kind == GRU) {
                    float update = sigmoid(a[j] + b[j]);
                    next[i] = (1 - update) * tanhf(a[k] + sigmoid(first) * b[k]) + update * h[i];
                } else {
                    next[i] = kind == TANH ? tanhf(first) : first < 0 ? 0 : first;
                }
            }
            if (w_hr) affine(h, w_hr, next, NULL, width, hidden);
            else memcpy(h, next, sizeof(float) * width);
            memcpy(output + place * width, h, sizeof(float) * width);
        }
    }
    free(a);
    return 0;
}
