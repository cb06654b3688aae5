"""Dependent launch: each kind of fault is planted in a chain of kernels, beside the nearest thing that is right."""

import numpy as np
import pytest
from ptxsim_driver import CudaError, Gpu, kernel, status_of

SIGNAL, WAIT = "griddepcontrol.launch_dependents;", "griddepcontrol.wait;"
WRITE, READ = "st.global.u32 [%g], %t;", "ld.global.u32 %r0, [%g];"
READ_NC, COPY = "ld.global.nc.u32 %r0, [%g];", "cp.async.ca.shared.global [%s], [%g], 4;"


def beside(access, offset=128):
    """The same access, past the 128 bytes that WRITE writes."""
    return access.replace("[%g]", f"[%g+{offset}]")


def run_chain(bodies, overlaps=True, copies_between=False):
    gpu = Gpu(sm=90)
    functions = [gpu.load(kernel(body, sm=90)) for body in bodies]
    data = gpu.upload(np.zeros(64, np.uint32))
    for function in functions:
        gpu.launch(function, data, grid=2, overlaps=overlaps)
        if copies_between:
            gpu.upload(np.zeros(1))
    return status_of(gpu.cuStreamSynchronize, gpu.stream)


FAULTS = [
    ([WRITE, beside(WRITE) + WAIT], "a global store before griddepcontrol.wait"),
    ([WRITE, "red.global.add.u32 [%g+128], 1;" + WAIT], "a global store before"),
    ([WRITE, READ + WAIT], "a read before griddepcontrol.wait"),
    ([WRITE, beside(READ, 124) + WAIT], "a read before"),
    (["st.global.u8 [%data+7], %t;", READ + WAIT], "thread [1, 0, 0]: overlap: a read before"),
    ([WRITE, COPY + WAIT], "a read before"),
    ([WRITE, f"setp.lt.u32 %p0, %t, 31; @%p0 {WAIT}" + READ], "thread [31, 0, 0]: overlap: a read before"),
    ([WRITE, WAIT + READ_NC], "a read through .nc"),
    ([WRITE, SIGNAL + WAIT, SIGNAL + WAIT, READ + WAIT], "a read before"),
    ([WRITE, SIGNAL + WAIT, WAIT + READ_NC], "a read through .nc"),
    ([WRITE, SIGNAL], "it never waits"),
]


@pytest.mark.parametrize(("bodies", "message"), FAULTS)
def test_a_fault_is_found_only_where_launches_overlap(capfd, bodies, message):
    assert run_chain(bodies) == 719
    assert message in capfd.readouterr().err
    assert run_chain(bodies, overlaps=False) == run_chain(bodies, copies_between=True) == 0


@pytest.mark.parametrize(
    "bodies",
    [
        [WRITE, SIGNAL + WAIT + READ + WRITE],
        [WRITE, beside(READ) + beside(COPY) + WAIT + beside(READ_NC)],
        [WRITE, WAIT + SIGNAL, READ + WAIT + READ_NC],  # The first has ended before the third can start.
        [WRITE, WAIT, READ + WAIT],  # Ending is a signal too.
    ],
)
def test_what_no_unfinished_launch_writes_may_be_read_early(bodies):
    assert run_chain(bodies) == 0


def test_the_instructions_need_sm_90():
    with pytest.raises(CudaError, match="sm_90 or higher"):
        Gpu(sm=90).load(kernel(WAIT, sm=80))
