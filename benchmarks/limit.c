// The least that a workload can cost: its multiplications alone, or its memory traffic alone.

#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
typedef float V __attribute__((vector_size(4 * LANES)));
volatile float sink;

void multiply(long flops, int threads) {
#pragma omp parallel num_threads(threads)
  {
    V y = (V){0} + 0.5f + 0 * sink, a[12];
    for (int i = 0; i < 12; i++) a[i] = y * (float)i;
    for (long n = flops / (24 * LANES * threads); n; n--)
      _Pragma("GCC unroll 12") for (int i = 0; i < 12; i++) a[i] = a[i] * y + y;
    for (int i = 0; i < 12; i++) sink = a[i][0];
  }
}

void stream(V* data, long read, long written, int threads) {
  long r = read / sizeof(V) / 4, w = written / sizeof(V);
#pragma omp parallel num_threads(threads)
  {
    V a = {0}, b = {0}, c = {0}, d = {0};
#pragma omp for nowait
    for (long i = 0; i < r; i++)
      a += data[i], b += data[r + i], c += data[2 * r + i], d += data[3 * r + i];
#pragma omp for
    for (long i = 0; i < w; i++) data[4 * r + i] = a + b + c + d;
  }
}
