// A tensor core: where each lane holds its part of a matrix, and how each generation rounds.
//
// The layouts are given as shapes and strides, the way that CUTLASS describes the hardware. envlock
// computes its own from the PTX ISA's formulas, so a mistake in either shows as a wrong product.

enum Format { f16, bf16, tf32, f64, s8, e4m3, e5m2 };
struct Mma { Format format; int m, k, a_registers, b_registers, c_registers; };
struct Fragments { uint64_t a[32][4], b[32][2], c[32][8]; };

// A layout maps an index to a sum: each digit of the index, lowest first, times its stride.
struct Layout {
    struct { int size, stride; } digits[3];
    int at(int index) const {
        int sum = 0;
        for (auto [size, stride] : digits)
            if (size) sum += index % size * stride, index /= size;
        return sum;
    }
};
// A lane's and an element's layouts add up to row + m * column. B is held as its transpose.
struct Fragment { Layout lane, element; };
struct Layouts { int m, k, width; Fragment a, b, c; };

const Fragment ROWS_16X8 = {{{{4, 32}, {8, 1}}}, {{{2, 16}, {2, 8}}}};
const Fragment ROWS_8X8 = {{{{4, 16}, {8, 1}}}, {{{2, 8}}}};
const Fragment ROWS_8X16 = {{{{4, 32}, {8, 1}}}, {{{4, 8}}}};
const Fragment ROWS_8X4 = {{{{4, 8}, {8, 1}}}, {}};
const Fragment VOLTA_8X4 = {{{{8, 1}}}, {{{4, 8}}}};
const Layouts LAYOUTS[] = {
    {16, 16, 16, {{{{4, 32}, {8, 1}}}, {{{2, 16}, {2, 8}, {2, 128}}}},
     {{{{4, 16}, {8, 1}}}, {{{2, 8}, {2, 64}}}}, ROWS_16X8},
    {16, 8, 16, ROWS_16X8, ROWS_8X8, ROWS_16X8},
    {16, 8, 32, {{{{4, 16}, {8, 1}}}, {{{2, 8}, {2, 64}}}}, {{{{4, 8}, {8, 1}}}, {{{2, 32}}}}, ROWS_16X8},
    {16, 32, 8, {{{{4, 64}, {8, 1}}}, {{{4, 16}, {2, 8}, {2, 256}}}},
     {{{{4, 32}, {8, 1}}}, {{{4, 8}, {2, 128}}}}, ROWS_16X8},
    {8, 16, 8, ROWS_8X16, ROWS_8X16, ROWS_8X8},
    {8, 4, 64, ROWS_8X4, ROWS_8X4, ROWS_8X8},
    {8, 4, 16, VOLTA_8X4, VOLTA_8X4, {{{{2, 1}, {2, 16}, {2, 4}}}, {{{2, 8}, {2, 2}, {2, 32}}}}},
};

struct Encoding { int width, exponent_bits, fraction_bits; };
const Encoding ENCODINGS[] = {{16, 5, 10}, {16, 8, 7}, {32, 8, 10}, {64}, {8}, {8, 4, 3}, {8, 5, 2}};
struct Term { double value; int exponent; };

// A subnormal has its format's lowest exponent. The tests hold no infinity and no NaN.
Term decoded(uint64_t held, Encoding as) {
    held >>= as.width - 1 - as.exponent_bits - as.fraction_bits;
    int fraction = held & ((1 << as.fraction_bits) - 1);
    int field = held >> as.fraction_bits & ((1 << as.exponent_bits) - 1);
    int exponent = (field ? field : 1) - (1 << (as.exponent_bits - 1)) + 1;
    double value = ldexp(fraction + (field ? 1 << as.fraction_bits : 0), exponent - as.fraction_bits);
    return {held >> (as.exponent_bits + as.fraction_bits) & 1 ? -value : value, exponent};
}

// A generation adds `block` products at once, and keeps `kept` bits below the largest exponent.
struct Rounding { int kept, block; };

Rounding rounding_of(Format format) {
    int capability = silicon.capability;
    Rounding rounding = capability < 75 ? Rounding{23, 4} : capability < 90 ? Rounding{24, 8}
        : capability < 130 ? Rounding{25, 16} : Rounding{28, 32};  // The last is invented.
    if (format == tf32) rounding.block /= 2;
    // Hopper's 8-bit floats were recorded through wgmma. Its mma goes through f16, and keeps more.
    if (format == e4m3 || format == e5m2) rounding = {capability < 100 ? 13 : 25, capability < 90 ? 16 : 32};
    if (silicon.kept_bits) rounding.kept = silicon.kept_bits;
    return rounding;
}

double cut(double value, int exponent, int kept) { return ldexp(trunc(ldexp(value, kept - exponent)), exponent - kept); }

uint64_t dot(Format format, int k, const uint64_t *a, const uint64_t *b, uint64_t c) {
    if (format == s8 || format == f64) {
        for (int n = 0; n < k; n++)
            c = format == s8 ? bits(as<int>(c) + as<signed char>(a[n]) * as<signed char>(b[n]))
                             : bits(fma(as<double>(a[n]), as<double>(b[n]), as<double>(c)));
        return c;
    }
    auto [kept, block] = rounding_of(format);
    for (int first = 0; first < k; first += block) {
        Term terms[33] = {decoded(c, {32, 8, 23})};
        int count = 1, largest = -1000;
        for (int n = first; n < k && n < first + block; n++) {
            Term x = decoded(a[n], ENCODINGS[format]), y = decoded(b[n], ENCODINGS[format]);
            terms[count++] = {x.value * y.value, x.exponent + y.exponent};
        }
        for (int n = 0; n < count; n++)
            if (terms[n].value && terms[n].exponent > largest) largest = terms[n].exponent;
        double sum = 0;
        for (int n = 0; n < count; n++) sum += terms[n].value ? cut(terms[n].value, largest, kept) : 0;
        c = bits((float)(sum ? cut(sum, ilogb(sum), kept < 23 ? kept : 23) : 0));
    }
    return c;
}

void multiply(Mma mma, const Fragments &in, uint64_t (&out)[32][8]) {
    int width = ENCODINGS[mma.format].width, parts = width < 32 ? 32 / width : 1;
    const Layouts *layouts = LAYOUTS;
    while (layouts->m != mma.m || layouts->k != mma.k || layouts->width != width)
        if (++layouts == LAYOUTS + sizeof LAYOUTS / sizeof *LAYOUTS) abort();
    // Volta's warp is four groups of eight lanes, each with a product of its own.
    bool is_volta = mma.format == f16 && mma.k == 4;
    auto group = [&](int lane) { return is_volta ? lane % 16 / 4 : 0; };
    auto place = [&](const Fragment &fragment, int lane, int element) {
        return fragment.lane.at(is_volta ? lane % 4 + lane / 16 * 4 : lane) + fragment.element.at(element);
    };
    auto part = [&](const uint64_t *registers, int element) {
        return registers[element / parts] >> element % parts * width & ~0ull >> (64 - width);
    };
    static uint64_t a[4][16][32], b[4][8][32];
    for (int lane = 0; lane < 32; lane++) {
        for (int n = 0; n < mma.a_registers * parts; n++) {
            int at = place(layouts->a, lane, n);
            a[group(lane)][at % mma.m][at / mma.m] = part(in.a[lane], n);
        }
        for (int n = 0; n < mma.b_registers * parts; n++) {
            int at = place(layouts->b, lane, n);
            b[group(lane)][at % 8][at / 8] = part(in.b[lane], n);
        }
    }
    for (int lane = 0; lane < 32; lane++)
        for (int n = 0; n < mma.c_registers; n++) {
            int at = place(layouts->c, lane, n);
            out[lane][n] = dot(mma.format, mma.k, a[group(lane)][at % mma.m], b[group(lane)][at / mma.m], in.c[lane][n]);
        }
}

struct Warp { Fragments in; uint64_t out[32][8]; int instructions; } warps[32];

// Warps that are given the same registers get the same results, which are computed once.
struct Memo { Mma mma; int capability, kept_bits; Fragments in; uint64_t out[32][8]; };

void multiply_once(Mma mma, Warp &warp) {
    static Memo memos[64];
    Memo &memo = memos[warp.instructions % 64];
    bool same_card = memo.capability == silicon.capability && memo.kept_bits == silicon.kept_bits;
    if (!same_card || memcmp(&memo.mma, &mma, sizeof mma) || memcmp(&memo.in, &warp.in, sizeof warp.in)) {
        memo = {mma, silicon.capability, silicon.kept_bits, warp.in};
        multiply(mma, warp.in, memo.out);
    }
    memcpy(warp.out, memo.out, sizeof warp.out);
}

// Each lane hands in its registers and waits for the others. The first to go on does the work.
void mma_sync(Mma mma, std::initializer_list<uint64_t *> d, std::initializer_list<uint64_t> operands) {
    Warp &warp = warps[threadIdx.x / 32];
    unsigned lane = threadIdx.x % 32;
    auto next = operands.begin();
    for (int n = 0; n < 4; n++) warp.in.a[lane][n] = n < mma.a_registers ? *next++ : 0;
    for (int n = 0; n < 2; n++) warp.in.b[lane][n] = n < mma.b_registers ? *next++ : 0;
    for (int n = 0; n < 8; n++) warp.in.c[lane][n] = n < mma.c_registers ? *next++ : 0;
    barrier();
    if (!lane) {
        multiply_once(mma, warp);
        // The fault is the lowest bit of one result of one instruction, in one warp.
        bool is_faulty = blockIdx.x == silicon.faulty_block && threadIdx.x / 32 == 2;
        if (warp.instructions++ == 3 && is_faulty) warp.out[21][1] ^= 1;
        silicon.operations += 2. * mma.m * 8 * mma.k * (mma.format == f16 && mma.k == 4 ? 4 : 1);
    }
    uint64_t *result = warp.out[lane];
    for (uint64_t *target : d) *target = *result++;
}
