"""The C functions that an exported file may need. They use no library, and hold under -ffast-math."""

_FINITE = """
/* Fast-math lets a compiler assume that floats are finite, so this reads the bits, through a volatile. */
static int all_finite(const float *values, long count)
{
    volatile float_bits number;
    for (long i = 0; i < count; i++) {
        number.value = values[i];
        if ((number.bits & 0x7f800000u) == 0x7f800000u) return 0;
    }
    return 1;
}

static void fill_with_nan(float *values, long count)
{
    volatile float_bits number;
    number.bits = 0x7fc00000u;
    for (long i = 0; i < count; i++) values[i] = number.value;
}
"""

_MAX = "\nstatic inline float larger(float a, float b) { return a > b ? a : b; }\n"
_MIN = "\nstatic inline float smaller(float a, float b) { return a < b ? a : b; }\n"

_EXP = """
/* A power of two times a Taylor series. The logarithm of 2 is in two parts, and the first's multiples are exact. */
static inline float exponential(float x)
{
    float_bits power;
    x = smaller(larger(x, -87.0f), 88.0f);
    const int32_t exponent = (int32_t)(x * 1.44269504f + 127.5f);
    const float doublings = (float)(exponent - 127);
    const float r = x - doublings * 0.693359375f + doublings * 2.12194440e-4f;
    const float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
    power.bits = (uint32_t)exponent << 23;
    return power.value * (1 + r * (1 + r * (0.5f + r * (1.0f / 6 + r * tail))));
}
"""

_TANH = """
static inline float hyperbolic_tangent(float x)
{
    const float growth = exponential(2 * smaller(larger(x, -10.0f), 10.0f));
    return (growth - 1) / (growth + 1);
}
"""

_SIN = """
/* The sine of x plus so many half turns, from a Taylor series about the nearest zero. */
static inline float sine(float x, float shift)
{
    const float half_turns = smaller(larger(x * 0.318309886f + shift, -1e9f), 1e9f);
    const int32_t nearest = (int32_t)(half_turns + (half_turns < 0 ? -0.5f : 0.5f));
    const float r = (half_turns - (float)nearest) * 3.14159265f, s = r * r;
    const float tail = 1.0f / 5040 - s * (1.0f / 362880 - s * (1.0f / 39916800));
    return (nearest % 2 ? -r : r) * (1 - s * (1.0f / 6 - s * (1.0f / 120 - s * tail)));
}
"""

ALWAYS = "\ntypedef union { float value; uint32_t bits; } float_bits;\n" + _FINITE

# For each elementwise operator, its expression, and the functions that this needs in the order of their definition.
ELEMENTWISE = {
    "Add": ("{} + {}", ()),
    "Sub": ("{} - {}", ()),
    "Mul": ("{} * {}", ()),
    "Div": ("{} / {}", ()),
    "Max": ("larger({}, {})", (_MAX,)),
    "Min": ("smaller({}, {})", (_MIN,)),
    "Exp": ("exponential({})", (_MAX, _MIN, _EXP)),
    "Tanh": ("hyperbolic_tangent({})", (_MAX, _MIN, _EXP, _TANH)),
    "Sin": ("sine({}, 0.0f)", (_MAX, _MIN, _SIN)),
    "Cos": ("sine({}, 0.5f)", (_MAX, _MIN, _SIN)),
}
