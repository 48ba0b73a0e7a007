/* What libcuda.c tells the kernels about the card, before each launch. */
struct Silicon {
    int capability, multiprocessors, kept_bits;
    unsigned faulty_block;
    int runs_every_block;
    double operations; /* The kernels count here what their tensor cores did. */
};
