//! The rules for drains.

use super::table::{GROUP, Table};
use crate::peer::leader::refusal::RefusalReason;

const DRAIN: &str = "--drain --max-unhealthy=2";
const CONDITION: &str = "--drain-on-condition=Deadlock";
const REPLACE: &str = "--drain-on-condition=Deadlock@10s --ec2-cluster=c --ec2-terminate";
const THREE: Table = Table { size: 3, ..GROUP };

#[test]
fn before_a_certain_end_a_pod_is_deleted_at_its_last_moment_whatever_kept_it() {
    GROUP.check_with(
        DRAIN,
        &[
            ("spot 10", "Begin@0 Evict@0 Finish@2"),
            ("budget reclaimed 130", "Begin@0 Override@85 Finish@87"),
            ("budget spot 50 new-leader 100", "Begin@0 Override@85 Finish@87"),
            ("budget spot 50 room 100", "Begin@0 Evict@50 Finish@52"),
            ("evictions-fail=200 reclaimed 130", "Begin@0 Override@85 Finish@87"),
            ("node-writes-fail reclaimed 130", "Override@85"),
            ("bare do-not-disrupt local-data spot 10", "Begin@0 Evict@0 Finish@2"),
            ("budget service=2 critical spot 100", "Begin@0 Evict@43 Override@85 Finish@87"),
            ("budget maintenance=60 5 spot:2 10", "Begin@0 Begin:2@5 Evict:2@5 Finish:2@7"),
            ("hangs:2-4 60 rebalance:0 spot 100", "Begin@60 Evict@60 Finish@62"),
            ("pause=100 spot 110", "Begin@100 Evict@100 Finish@102"),
            ("budget spot 10 pause=100 120", "Begin@0 Override@110 Finish@112"),
            ("skipped spot 100", ""),
        ],
    );
    GROUP.check_with("--ec2-cluster=c", &[("spot 100", "")]);
}

#[test]
fn an_optional_drain_never_overrides_a_budget_and_has_a_way_out() {
    GROUP.check_with(
        "--drain --maintenance-lead=20m",
        &[
            ("budget rebalance 3000", "Begin@0 End@901"),
            ("rebalance 800 new-leader 1000 new-leader 3000", "Begin@0 Evict@3 Finish@5 End@901"),
            ("budget rebalance 1000 withdrawn 1001 rebalance 1010", "Begin@0 End@901 End@1000 Begin@1001"),
            (
                "rebalance 1000 spot 1010 withdrawn 1020",
                "Begin@0 Evict@3 Finish@5 End@901 Begin@1000 Finish@1001 End@1010",
            ),
            ("maintenance 6100", "Begin@6000 Evict@6003 Finish@6005"),
            ("budget maintenance=1000 1900", "Begin@0 TimeOut@900 Begin@1800"),
            (
                "budget maintenance=1000 1000 reclaimed 1130",
                "Begin@0 TimeOut@900 Begin@1000 Override@1085 Finish@1087",
            ),
            ("maintenance=100 200 loses-power powered-on 2000", "Begin@0 Evict@3 Finish@5 End@244"),
            ("maintenance=100 10 loses-power powered-on 2000", "Begin@0 Evict@3 Finish@5"),
        ],
    );
}

#[test]
fn a_node_keeps_its_turn_until_its_workloads_have_recovered() {
    let rows = [
        ("", "100", "Begin@0 Evict@3 Finish@5 Begin:2@25 Evict:2@28 Finish:2@30"),
        ("", "10 new-leader 100", "Begin@0 Evict@3 Finish@5 Begin:2@25 Evict:2@28 Finish:2@30"),
        ("", "10 deleted 100", "Begin@0 Evict@3 Finish@5 Begin:2@25 Evict:2@28 Finish:2@30"),
        ("", "never-starts 50 scaled-to=1 100", "Begin@0 Evict@3 Finish@5 Begin:2@51 Evict:2@54 Finish:2@56"),
        // The second node loses only its other pod, until the service has recovered.
        (
            "",
            "never-starts 1000 starts-in=0 1100",
            "Begin@0 Evict@3 Finish@5 Begin:2@904 Evict:2@907 Evict:2@1018 Finish:2@1024",
        ),
        ("--max-draining=2", "100", "Begin@0 Begin:2@0 Evict@3 Evict:2@3 Finish@5 Evict:2@34 Finish:2@40"),
        ("--max-actions-per-minute=1", "100", "Begin@0 Evict@3 Finish@5 Begin:2@60 Evict:2@63 Finish:2@65"),
    ];
    Table { flags: DRAIN, start: "service=2 maintenance=60:1-2", ..GROUP }.check(&rows);
    GROUP.check_with(
        DRAIN,
        &[
            ("budget maintenance=60:1-2 1000", "Begin@0 TimeOut@900 Begin:2@901 Evict:2@904 Finish:2@906"),
            ("budget rebalance 5 rebalance:2 new-leader 100", "Begin@0"),
            ("budget rebalance 5 rebalance:2 hangs 100", "Begin@0 Begin:2@50 Evict:2@53 Finish:2@55"),
            ("budget maintenance=60 850 pause=100 1800", "Begin@0"),
            ("bare rebalance:1-2 100", "Begin@0 Evict@3 Begin:2@5 Evict:2@8 Finish:2@10"),
        ],
    );
}

#[test]
fn an_optional_drain_leaves_what_cannot_come_back() {
    for (pod, cause, is_left) in [
        ("bare", "maintenance=60", true),
        ("do-not-disrupt", "maintenance=60", true),
        ("local-data", "maintenance=60", false),
        ("local-data", "rebalance", true),
        ("local-data", "faulty", true),
        ("bare", "faulty", true),
    ] {
        let rig = GROUP.play(&format!("--drain {REPLACE}"), &format!("{pod} {cause} 1000"));
        let outcome = (
            rig.log.reported.contains(&"LeftPods"),
            rig.log.count("Finish") + rig.log.count("Terminate") == 0,
        );
        assert_eq!(outcome, (is_left, is_left), "{pod} {cause}");
    }
}

#[test]
fn doubtful_causes_cordon_only_some_nodes_and_no_drain_the_last_worker() {
    for (table, flags, steps, cordoned) in [
        (GROUP, "", "rebalance:0-4 500", 1),
        (GROUP, "--max-unhealthy=2 --max-draining=5", "rebalance:0-4 500", 2),
        (GROUP, "--max-unhealthy=2", "rebalance faulty:2-4 500", 2),
        (GROUP, "--max-unhealthy=9 --max-draining=5", "rebalance:0-4 500", 4),
        (GROUP, "", "maintenance=60:0-4 500", 4),
        (THREE, "", "reserved:0 cordoned:2 maintenance=60 100", 1),
        (THREE, "", "reserved:0 maintenance=60 100", 1),
        (THREE, "", "reserved:0 maintenance=60 100 hangs:2 200", 0),
    ] {
        let rig = table.play(&format!("--drain {CONDITION} {flags}"), steps);
        let nodes = rig.world.machines.iter().flat_map(|machine| &machine.node);
        assert_eq!(nodes.filter(|node| node.cordoned).count(), cordoned, "{flags}: {steps}");
    }
}

#[test]
fn a_drained_node_blocks_no_failover() {
    for steps in ["deleted", "hangs"] {
        let rig = GROUP.play(CONDITION, &format!("faulty 310 {steps} hangs:2 700"));
        assert!(GROUP.actions(&rig).contains("Timeout:2@650"), "{steps}: {}", GROUP.actions(&rig));
    }
}

#[test]
fn a_node_leaves_the_load_balancers_only_while_another_is_in_them() {
    for (steps, stays) in [
        ("rebalance 10", false),
        ("unbalanced:0 unbalanced:2 rebalance 10", true),
        ("unbalanced:0 rebalance 10 hangs:2 100", true),
        ("unbalanced:0 rebalance 10 hangs:2 100 recovers:2 120", false),
        ("spot:0-2 10", true),
    ] {
        let node = THREE.play(DRAIN, steps).world.machines[1].node.clone().unwrap();
        assert_eq!(node.drain_record().unwrap().stays_in_load_balancers, stays, "{steps}");
    }
}

#[test]
fn a_person_is_told_of_what_a_drain_cannot_do() {
    for (steps, reason, is_told) in [
        ("pause=100 spot 5", RefusalReason::NotDrained, true),
        ("budget spot 100", RefusalReason::NotDrained, false),
        ("budget maintenance=1000 90", RefusalReason::NotDrained, false),
        ("budget maintenance=1000 110", RefusalReason::NotDrained, true),
        ("budget:2 maintenance=990:2 maintenance=1000 110", RefusalReason::NotDrained, true),
        ("maintenance=1000 1100", RefusalReason::NotDrained, false),
        ("service=2 never-starts maintenance=1000 890", RefusalReason::NotRecovered, false),
        ("service=2 never-starts maintenance=1000 400 new-leader 910", RefusalReason::NotRecovered, true),
        ("budget rebalance 2000", RefusalReason::NotRecovered, false),
    ] {
        let log = GROUP.play(DRAIN, steps).log;
        assert_eq!(log.refusals.contains(&("1".into(), reason)), is_told, "{steps}");
    }
}

#[test]
fn a_drain_undoes_only_its_own_cordon_and_only_lifting_that_is_a_veto() {
    GROUP.check_with(
        DRAIN,
        &[
            ("budget rebalance 5 uncordoned 100", "Begin@0 Yield@5"),
            ("budget rebalance 5 uncordoned 10 spot 20", "Begin@0 Yield@5 Begin@10"),
            ("budget spot 5 uncordoned 10", "Begin@0 Begin@5"),
            ("budget spot 5 pause=100 withdrawn 10", "Begin@0 End@5"),
            ("budget cordoned rebalance 5 uncordoned 10 uncordoned 20", "Begin@0 Begin@5 Yield@10"),
            ("budget cordoned rebalance 5 pause=10 uncordoned 20", "Begin@0 End@5 Begin@15"),
        ],
    );
    for (steps, is_cordoned) in [
        ("rebalance 5 withdrawn 10", false),
        ("rebalance 5 spot 10 new-leader withdrawn 15", false),
        ("cordoned rebalance 5 spot 10 withdrawn 15", true),
        ("cordoned rebalance 5 uncordoned 10 withdrawn 15", false),
        ("rebalance 5 uncordoned 6 cordoned 7 withdrawn 10", true),
    ] {
        let node = GROUP.play(DRAIN, steps).world.machines[1].node.clone().unwrap();
        assert_eq!((node.cordoned, &node.drain), (is_cordoned, &None), "{steps}");
    }
}

#[test]
fn a_condition_must_last_on_a_live_node_outside_a_storm_and_be_gone_for_as_long() {
    GROUP.check_with(
        CONDITION,
        &[
            ("faulty 400 sound 710", "Begin@300 Evict@303 Finish@305 End@700"),
            ("faulty 400 sound 690 faulty 700 sound 990", "Begin@300 Evict@303 Finish@305"),
            ("budget faulty 400 sound room 710", "Begin@300 End@700"),
            ("faulty 200 sound 201 faulty 500", ""),
            ("faulty 200 new-leader 400", "Begin@300 Evict@303 Finish@305"),
            ("faulty 200 pause=100 599", ""),
            ("faulty kubelet-stops 1000", ""),
            ("faulty 310 kubelet-stops 400 sound 1000", "Begin@300 Evict@303 Finish@305"),
            ("faulty 310 hangs 700", "Begin@300 Evict@303 Finish@305 Timeout@650"),
        ],
    );
    GROUP.check_with(
        "--drain-on-condition=Deadlock=True@30s",
        &[("faulty 100 sound 200", "Begin@30 Evict@33 Finish@35 End@130")],
    );
}

#[test]
fn at_the_timeout_pods_that_never_stop_or_keep_coming_back_no_longer_hold_up_a_replacement() {
    for pod in ["runtime-hangs", "runtime-hangs service=2 critical", "bound"] {
        let log = GROUP.play(REPLACE, &format!("{pod} faulty 1000")).log;
        let terminations: Vec<_> = log.actions.iter().filter(|(name, ..)| name == "Terminate").collect();
        assert!(matches!(terminations[..], [(_, 1, 910..=911)]), "{pod}: {:?}", log.actions);
    }
    assert_eq!(GROUP.play(REPLACE, "budget faulty 3000").log.count("Terminate"), 0);
}
