import gzip
from dataclasses import replace

import numpy as np
import pytest

import rlspark
from rlspark.deeprm import ENV_ID, DeepRM, Trace
from rlspark.deeprm.joblog.jobs import load_jobs
from rlspark.deeprm.joblog.reader import read_log
from rlspark.deeprm.joblog.ticks import load_trace
from rlspark.deeprm.simulation.jobs import NEVER
from rlspark.errors import InputError
from rlspark.runtime.inline import InlineContext

CLEAN = "arrival,duration,cpu,memory\n0,90,4,1.5\n0,30,2,2048\n86400,3600,8,0.25\n"
EXPECTED = [[0, 0, 86400], [90, 30, 3600], [4, 2, 8], [1.5, 2048, 0.25]]
HEAD = "arrival,duration,cpu\n"


def swf_row(submit, run, given, asked=-1, status=1):
    return f"1 {submit} 5 {run} {given} -1 -1 {asked} -1 -1 {status} 1 1 1 1 1 -1 -1\n"


def with_arrivals(*arrivals):
    header, *rows = CLEAN.splitlines()
    return "\n".join([header, *(f'"{a}",{row.partition(",")[2]}' for a, row in zip(arrivals, rows, strict=True))])


@pytest.fixture
def saved(tmp_path):
    def save(content, name="jobs.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Trace(tmp_path / name, **options)

    return save


def table(trace):
    log = read_log(trace)
    return [(log.arrival - log.arrival[0]).tolist(), log.duration.tolist(), *log.demand.tolist()]


SPELLINGS = {
    "clean": CLEAN,
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "unicode text with no mark": CLEAN.encode("utf-16-be"),
    "code page": CLEAN.replace(",", ";").replace("86400", "86\u00a0400").encode("cp1252"),
    "comma in a header": CLEAN.replace(",", ";").replace("memory", "Memory, MB"),
    "quotes in a header": CLEAN.replace("memory", 'memory,user\'s group,"note ""x"""'),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "thousands": CLEAN.replace(",", ";").replace(".", ",").replace("2048", "2.048").replace("86400", "86 400"),
    "title and gaps": "sep=,\nJobs, café\n,,,\n".encode("cp1252") + CLEAN.replace("\n", "\n,,,\n\n").encode(),
    "other names": CLEAN.replace("arrival,duration,cpu,memory", 'Submit Time, "Run time (s)",CPUs,Mem [MB]'),
    "remarks": CLEAN + "# the end\narrival,duration,cpu,memory\nTotal,3720,14,\n",
    "units": "submit_h,runtime (min),cpu,mem\n0,1.5,4,1.5\n0,0.5,2,2048\n24,60,8,0.25\n",
    "start and end": "id,submit,start,end,cpu,mem\n#1,0,5,95,4,1.5\n#2,0,0,30,2,2048\n#3,86400,90000,93600,8,0.25\n",
    "sacct": "Submit|Elapsed|NCPUS|ReqMem|\n2024-02-29T10:00:00|00:01:30|4|1536K|\n2024-02-29T10:00:00|00:00:30|2|2G|\n"
    "2024-03-01T10:00:00|0-01:00:00|8|256K|\n",
    "aligned": " Submit  Elapsed  GRES  CPUS  Mem\n------- -------- ----- ----- ----\n"
    "      0 00:01:30 gpu:1     4  1.5\n      0 00:00:30           2 2048\n  86400 01:00:00 gpu:2     8 0.25\n",
    "job steps": "JobID,Submit,Elapsed,NCPUS,ReqMem\n7,0,90,4,1.5\n7.batch,5,90,4,\n8_1,0,30,2,2048\n8_1.0,1,9,2,\n"
    "9.server,86400,3600,8,0.25\n",
    "raw names": 'JobName|Submit|Elapsed|NCPUS|ReqMem\n"sweep|0|90|4|1.5\na|b|0|30|2|2048\nit"|86400|3600|8|0.25\n',
    "pods": "name,cpu_milli,memory_mib,gpu_milli,creation_time,deletion_time,scheduled_time\n"
    "a,4,1.5,1000,0,140,50\nb,2,2048,460,0,30,0\nc,8,0.25,0,86400,90001,86401\nTotal,14,2049.75,1460,86400,90171,86451\n",
    "no submit times": "start_time,end_time,cpu_num,plan_mem\n0,90,4,1.5\n0,30,2,2048\n86400,90000,8,0.25\n",
    "day first": with_arrivals("12/01/2024 10:00", "12/01/2024 10:00", "13/01/2024 10:00"),
    "month first": with_arrivals("1/12/24 1:00 PM", "1/12/24 13:00:00", "1/13/24 1:00 PM"),
    "dotted": with_arrivals("01.02.2024", "01.02.2024 00:00", "02.02.2024"),
    "year first": with_arrivals("2024/01/02 1:00 PM", "2024/1/2 13:00", "2024/01/03 13:00"),
    "offsets": with_arrivals("2024-01-01T12:00:00+02:00", "Jan 1, 2024 10:00", "2024-01-02T10:00:00Z"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_log_reads_the_same_however_it_was_saved(saved, spelling):
    assert table(saved(SPELLINGS[spelling])) == EXPECTED


def test_a_compressed_log_is_read_and_a_cut_one_refused(saved):
    packed = gzip.compress(CLEAN.encode())
    assert table(saved(packed, "jobs.csv.gz")) == EXPECTED
    with pytest.raises(InputError, match="Cannot read"):
        table(saved(packed[:-12], "jobs.csv.gz"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_encoding_is_found_wherever_its_sample_cuts_a_character(saved, encoding):
    for indent in range(4):
        content = "arrival,duration,cpu,name\n" + " " * indent + f"0,1,2,{'😀' * 500}\n" * 40
        assert table(saved(content.encode(encoding))) == [[0] * 40, [1] * 40, [2] * 40]


def test_one_cell_settles_a_spelling_for_the_whole_log(saved):
    trace = saved("submit;start;end;cpu;mem\n01/02/2024;02/02/2024;13/02/2024;1.024;0,5\n")
    assert read_log(trace).arrival[0] == np.datetime64("2024-02-01", "s").astype(int)
    assert table(trace)[1:] == [[11 * 86400], [1024], [0.5]]
    with pytest.raises(InputError, match="'0,5' does not agree with --decimal point"):
        table(replace(trace, decimal="point"))


def test_columns_can_be_named(saved):
    content = CLEAN.replace("arrival,duration,cpu,memory", "when,took,a,b")
    trace = saved(content, arrival_column="WHEN", duration_column="took", resource_columns=["a", "b"])
    assert table(trace) == EXPECTED
    with pytest.raises(InputError, match="Did you mean 'took'"):
        table(replace(trace, duration_column="tok"))


def test_a_start_and_an_end_can_be_named_in_place_of_a_duration(saved):
    trace = saved("arrival,duration,a,b,cpu\n0,1,50,650,4\n", start_column="a", end_column="b")
    assert table(trace)[1] == [600]


def test_slurms_units_are_read(saved):
    head = "Submit|Elapsed|NNodes|NCPUS|ReqMem|AllocTRES\n"
    trace = saved(head + "0|1|1|4|2000Mc|cpu=4\n0|1|2|8|16Gn|gres/gpu=2,mem=1G\n0|1|1K|1.50K|4G|gpu:a100:8\n")
    assert table(trace)[2:] == [[1, 2, 1024], [4, 8, 1536], [8000, 32 * 1024, 4096]]
    assert table(replace(trace, resource_columns=["ReqMem", "AllocTRES"]))[2:] == [[8000, 32 * 1024, 4096], [0, 2, 8]]


def test_left_out_steps_are_counted(saved):
    assert "2 job steps were left out" in load_jobs(saved(SPELLINGS["job steps"])).report


def test_a_job_may_run_while_the_clocks_go_back(saved):
    trace = saved("start,end,cpu\n2024-10-27T02:50:00,2024-10-27T02:10:00,1\n2024-10-27T01:30:00,2024-10-27T03:30:00,1")
    assert table(trace)[1] == [1200, 7200]
    assert "--timezone" in load_jobs(trace).report
    assert table(replace(trace, timezone="Europe/Berlin"))[1] == [1200, 10_800]


@pytest.mark.parametrize(
    "content",
    [
        "Submit|Elapsed|NCPUS|Timelimit\n0|5|1|00:10:00\n0|5|1|1-00:00:00\n0|5|1|UNLIMITED\n",
        "Submit|ElapsedRaw|NCPUS|TimelimitRaw\n0|5|1|10\n0|5|1|1440\n0|5|1|Partition_Limit\n",
        "".join(f"1 0 0 5 1 -1 -1 1 {seconds} -1 1 1 1 1 1 1 -1 -1\n" for seconds in (600, 86400, -1)),
    ],
)
def test_an_unknown_requested_time_is_the_longest(saved, content):
    assert load_jobs(saved(content, estimates=True)).estimate.tolist() == [600, 86400, 86400]
    assert load_jobs(saved(content)).estimate.tolist() == [5, 5, 5]


def test_what_is_ambiguous_needs_an_option(saved):
    dates = saved(HEAD + "01/02/2024,1,1\n02/02/2024,1,1\n")
    with pytest.raises(InputError, match=r"line 2, column 'arrival'.*--date-order"):
        table(dates)
    assert [table(replace(dates, date_order=order))[0][1] / 86400 for order in ("dmy", "mdy")] == [1, 31]
    numbers = saved("arrival;duration;cpu\n0;1.234;1\n")
    with pytest.raises(InputError, match=r"line 2, column 'duration'.*--decimal"):
        table(numbers)
    assert [table(replace(numbers, decimal=mark))[1] for mark in ("point", "comma")] == [[1.234], [1234]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEAD, "no usable job"),
        ("1,2,3\n", "no header"),
        ("arrival,duration,user\n1,1,a\n", "--resource-columns"),
        ("arrival,duration,cpu,CPU\n1,1,1,2\n", "two columns"),
        ("title\n" + HEAD + "\n1,soon,1\n", "line 4, column 'duration': 'soon'"),
        (HEAD + "1,-5,1\n", "line 2, column 'duration': '-5' is negative"),
        (HEAD + "1,1,inf\n", "line 2, column 'cpu'"),
        (HEAD + "1,1,1e999\n", "line 2, column 'cpu'"),
        (HEAD + "1,1\n", "line 2, column 'cpu': the row ends"),
        (HEAD + "1,1,5,1\n", "line 2: the row has 4 cells"),
        ('arrival,duration,cpu,name\n1,1,1,"a\n2,1,1,b', "line 2: .*quotation marks"),
        (HEAD + "13/01/2024,1,1\n01/14/2024,1,1\n", "line 3.*not written like '13/01/2024' in line 2"),
        (HEAD + "2024-01-01,1,1\n17,1,1\n", "line 3.*is a number"),
        ("arrival;duration;cpu\n0;1.5;1\n0;1,5;1\n", "line 3.*not written like '1.5' in line 2"),
        (HEAD + '0,"12,34,567",1\n', "line 2, column 'duration'"),
        (HEAD + "2024-13-01,1,1\n", "line 2, column 'arrival'"),
        (HEAD + "2024-02-30,1,1\n", "line 2, column 'arrival'"),
        ("arrival duration cpu user\n0 60 ann\n", "line 2: the row has 3 cells"),
        ("time len cpu\n---- --- ---\n 0 6000 1\n", "line 3: the cells do not line up"),
        ("JobID," + HEAD + "1234567_1+,0,1,1\n" * 2, "line 3: .* a job or a step"),
        ("arrival,duration,mem\n0,1,4Gn\n", "'4Gn' needs the job's number of nodes"),
        ("arrival,duration,mem\n0,1,4G\n0,1,500\n", "line 3.*'500' is a number"),
        ("start,end,cpu\n2024-06-01T02:50:00,2024-06-01T02:10:00,1\n", "line 2, column 'end'.*before the job's start"),
        (HEAD + "45292.5,60,1\n", "unit is unclear"),
        (HEAD + "1,1," + "1" * 100_000, "at most 100,000 characters"),
        (b"PK\x03\x04\x14\x00\x00\x00", "not text"),
        (swf_row(0, 1, 1) + swf_row(0, "x", 1), r"line 2, column '4 \(run time\)'"),
        (swf_row(0, 1, 1) + "2 0 5 1", "line 2, column 5"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_log_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(InputError, match=message):
        load_trace(saved(content), 20)


def test_swf_gives_its_capacity_and_skips_jobs_that_never_ran(saved):
    rows = [swf_row(0, 10, 4), swf_row(5, -1, -1), swf_row(7, 3, -1, asked=2), swf_row(8, 1, 1, status=2)]
    workload = load_trace(saved("; Version: 2.2\r\n; MaxProcs: 128\r\n" + "".join(rows), "log.txt"), 20)
    assert (workload.capacity, workload.duration.tolist(), workload.demand.tolist()) == ((128,), [10, 3], [[4, 2]])
    assert "2 skipped" in workload.report
    assert "line 4, column 'run time'" in workload.report


def test_jobs_are_sorted_cut_into_ticks_clipped_and_counted(saved):
    content = HEAD + "130,61,2\n0,1,9\n59,9999,1\n70,,1\n80,0,1\n"
    workload = load_trace(saved(content, tick=60, capacity=4, holdout=1), 20)
    jobs = workload.unseen(0, 5)
    assert [part.ravel().tolist() for part in jobs] == [[1, 1, 3], [1, 19, 2], [4, 1, 2]]
    assert "2 skipped" in workload.report
    assert "2 clipped (1 to 19 ticks, 1 to the capacity)" in workload.report


def test_fractions_still_fill_a_resource_exactly(saved):
    workload = load_trace(saved(HEAD + "0,1,0.1\n0,1,0.2\n", capacity=0.3), 20)
    assert workload.demand.sum() == workload.capacity[0]


def test_training_never_meets_the_last_part(saved):
    workload = load_trace(saved(HEAD + "".join(f"{n},1,{n}\n" for n in range(1, 51)), window=4), 20)
    assert set(workload.draw(np.random.default_rng(0), 500).demand.ravel()) == set(range(1, 41))
    test = workload.unseen(0, 100)
    assert sorted(test.demand[0][test.arrival != NEVER]) == list(range(41, 51))


def test_a_run_notices_that_its_log_changed(saved):
    env = rlspark.Simulator(ENV_ID, trace=saved(CLEAN).path)
    state = DeepRM().init(env, 0)
    saved(CLEAN + "90000,1,1,1\n")
    with pytest.raises(InputError, match="has changed"):
        DeepRM().step(InlineContext(), state)
