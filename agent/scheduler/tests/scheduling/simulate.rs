//! Reading traces, and replaying them.

use std::time::Instant;

use tindra_scheduler::simulate::{Outcome, Source, Trace, TraceError, Workload, replay};
use tindra_scheduler::{Config, Order};

use crate::node::{ms, secs};

const INVOCATIONS: &str =
    "HashOwner,HashApp,HashFunction,Trigger,1,2,3\no,a,f,timer,1,1,1\no,a,g,timer,0,2,0\n";
const DURATIONS: &str = "HashOwner,HashApp,HashFunction,Average\no,a,f,100\no,a,g,600\n";
const MEMORY: &str = "HashFunction,AverageAllocatedMb\nf,99.5\ng,100\n";

fn read(files: [impl AsRef<[u8]>; 3]) -> Result<Trace, TraceError> {
    let source =
        |index: usize, name: &str| Source { name: name.to_owned(), reader: files[index].as_ref() };
    Trace::read(source(0, "invocations.csv"), source(1, "durations.csv"), source(2, "memory.csv"))
}

fn play(trace: &Trace, load: f64, config: Config) -> Outcome {
    replay(
        trace,
        &Workload { load, duration: None, start_time: ms(50), seed: 1 },
        config,
        Instant::now(),
    )
}

#[test]
fn a_small_trace_gives_the_figures_worked_out_by_hand() {
    let trace = read([INVOCATIONS, DURATIONS, MEMORY]).unwrap();
    let kept = play(&trace, 1.0, Config { idle_timeout: secs(600), ..Config::default() });
    assert_eq!(
        (kept.requests, kept.starts, kept.cold_share, kept.peak_memory_mib),
        (5, 2, 0.4, 200)
    );
    assert_eq!((kept.mean_completion, kept.mean_wait, kept.worst_wait), (ms(320), ms(20), ms(50)));
    assert!((ms(644)..=ms(650)).contains(&kept.p99_completion));

    let dropped = play(&trace, 1.0, Config { idle_timeout: secs(0), ..Config::default() });
    assert_eq!((dropped.starts, dropped.cold_share), (5, 1.0));
    assert!((dropped.mean_memory_mib - 100.0 * 1.75 / 180.0).abs() < 1e-6);
    assert_eq!(play(&trace, 3.0, Config::default()).requests, 15);
}

#[test]
fn with_frozen_clones_only_each_functions_first_request_is_cold() {
    let trace = read([INVOCATIONS, DURATIONS, MEMORY]).unwrap();
    let config = Config { idle_timeout: secs(0), frozen_memory_mib: 8, ..Config::default() };
    let frozen = play(&trace, 1.0, config);
    assert_eq!((frozen.cold_share, frozen.mean_wait), (0.4, ms(20)));
}

#[test]
fn run_times_drawn_from_percentiles_keep_the_stated_average() {
    let durations = "HashFunction,Average,percentile_Average_0,percentile_Average_75,percentile_Average_100\nf,20,1,10,400\n";
    let trace = read(["HashFunction,1\nf,20000\n", durations, MEMORY]).unwrap();
    let outcome = play(&trace, 1.0, Config::default());
    assert!(
        (ms(19)..ms(21)).contains(&outcome.mean_completion) && outcome.p99_completion > ms(100),
        "{outcome:?}"
    );
}

#[test]
fn funcsched_beats_fcfs_when_quick_requests_queue_behind_slow_ones() {
    let invocations = "HashFunction,1,2\nf,300,300\ng,35,35\n";
    let trace = read([invocations, "HashFunction,Average\nf,10\ng,3000\n", MEMORY]).unwrap();
    let [funcsched, fcfs] = [Order::FuncSched, Order::Fcfs].map(|order| {
        play(&trace, 1.0, Config { order, memory_mib: 200, concurrency: 1, ..Config::default() })
    });
    assert_eq!(funcsched.requests, fcfs.requests);
    assert!(funcsched.mean_wait < fcfs.mean_wait, "{funcsched:?} {fcfs:?}");
}

#[test]
fn memory_given_by_application_is_divided_and_unmatched_functions_are_counted() {
    let invocations = format!("{INVOCATIONS}o,a,unknown,http,5,5,5\n");
    let trace =
        read([&invocations, DURATIONS, "HashOwner,HashApp,AverageAllocatedMb\no,a,300\n"]).unwrap();
    assert_eq!((trace.functions(), trace.skipped()), (2, 1));
    assert_eq!(
        play(&trace, 1.0, Config { idle_timeout: secs(600), ..Config::default() }).peak_memory_mib,
        300
    );
}

#[test]
fn files_as_spreadsheets_save_them_read_like_clean_ones() {
    let edits: [fn(&str) -> Vec<u8>; 5] = [
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        |text| text.replace(',', " ,\t").to_uppercase().into(),
        |text| format!("My export\n\n{}\n,,\n# end", text.replace('\n', ",\n\n")).into(),
        |text| {
            format!("\"{}", text.replace(',', "\",\"").replace('\n', "\"\n\""))
                .trim_end_matches('"')
                .into()
        },
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ];
    for edit in edits {
        assert_eq!(
            read([INVOCATIONS, DURATIONS, MEMORY].map(edit)).unwrap(),
            read([INVOCATIONS, DURATIONS, MEMORY]).unwrap()
        );
    }
}

#[test]
fn errors_name_the_file_the_line_and_the_cause() {
    let cases = [
        (0, "", "invocations.csv:1: expected a CSV header"),
        (0, "HashFunction,1\n", "invocations.csv:1: there are no functions"),
        (0, "HashFunction,1\nh,1\n", "invocations.csv:1: none of these functions"),
        (
            0,
            "HashFunction,Trigger\nf,http\n",
            "invocations.csv:1: there are no columns named by minute",
        ),
        (0, "HashFunction,1,1\nf,1,1\n", "invocations.csv:1: there are two columns for minute 1"),
        (
            0,
            "HashFunction,1,999999\nf,1,1\n",
            "invocations.csv:1: minute 999999 is more than a year",
        ),
        (
            0,
            "title\r\nHashFunction,7\r\n\r\nf,1\r\n\r\ng,-1\r\n",
            "invocations.csv:6: the count for minute 7 is \"-1\"",
        ),
        (0, "HashFunction;7\nf;1\n", "invocations.csv:1: expected a CSV header"),
        (
            0,
            "HashFunction,1,2\nf,1\n",
            "invocations.csv:2: the row has 2 fields, but the header has 3",
        ),
        (0, "HashFunction,one,2\nf,1,1\n", "invocations.csv:1: column 2 is named \"one\""),
        (1, "HashFunction,Average\nf,\"3,5\"\n", "durations.csv:2: Average is \"3,5\""),
        (1, "HashFunction,Mean\nf,1\n", "durations.csv:1: there is no Average column"),
        (1, "HashFunction,Average\nf,NaN\n", "durations.csv:2: Average is \"NaN\""),
        (
            2,
            "HashFunction,AverageAllocatedMb\nf,\"1,024\"\n",
            "memory.csv:2: AverageAllocatedMb is \"1,024\"",
        ),
        (2, "HashFunction,AverageAllocatedMb\n,1\n", "memory.csv:2: HashFunction is empty"),
    ];
    for (index, text, expected) in cases {
        let mut files = [INVOCATIONS, DURATIONS, MEMORY];
        files[index] = text;
        let error = read(files).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn damaged_files_are_refused_or_replayed_and_never_panic() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for _ in 0..1000 {
        let mut files = [INVOCATIONS, DURATIONS, MEMORY].map(|text| text.as_bytes().to_vec());
        let file = &mut files[rng.usize(..3)];
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..file.len());
            file[at] = rng.choice(*b"\0\xff\n\r\",;.-09 #").unwrap();
        }
        match read(files) {
            Ok(trace) => assert!(play(&trace, 1.0, Config::default()).cold_share <= 1.0),
            Err(_) => refused += 1,
        }
    }
    assert!((100..1000).contains(&refused));
}
