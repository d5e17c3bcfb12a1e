//! The example's Kubernetes manifest, with a folder for each pod's volume.

use std::fs;
use std::path::Path;

use resilience::{Call, ClusterMode};
use saphyr::{LoadableYamlNode, Yaml};

use crate::redis_server::Redis;
use crate::support::*;

fn example(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/gateway").join(name))
        .unwrap()
}

fn named<'y>(list: &'y Yaml<'y>, name: &str) -> &'y Yaml<'y> {
    list.as_vec().unwrap().iter().find(|item| item["name"].as_str() == Some(name)).unwrap()
}

/// The volume that holds a container's segment, and the segment's name there.
fn segment_of<'y>(container: &'y Yaml<'y>) -> (&'y str, &'y str) {
    let path = named(&container["env"], "RESILIENCE_SHARED")["value"].as_str().unwrap();
    let mount = &container["volumeMounts"][0];
    (
        mount["name"].as_str().unwrap(),
        path.strip_prefix(mount["mountPath"].as_str().unwrap()).unwrap(),
    )
}

#[test]
fn two_pods_of_the_gateways_manifest_share_a_keys_tokens() {
    let documents = Yaml::load_from_str(&example("kubernetes.yaml")).unwrap();
    let pod = &documents[0]["spec"]["template"]["spec"];
    let agent = named(&pod["initContainers"], "agent");
    assert_eq!(segment_of(agent), segment_of(named(&pod["containers"], "gateway")));
    let volume = named(&pod["volumes"], segment_of(agent).0);
    assert_eq!(volume["emptyDir"]["medium"].as_str(), Some("Memory"));
    let probe = &agent["startupProbe"]["httpGet"];
    let port =
        named(&agent["ports"], probe["port"].as_str().unwrap())["containerPort"].as_integer();

    let redis = Redis::with("port $PORT\nrequirepass s3cr3t");
    let pods = [(); 2].map(|()| {
        let (mut host, mut command) = (Host::new(&example("rules.toml")), resilience());
        let words =
            agent["command"].as_vec().unwrap()[1..].iter().map(|word| match word.as_str() {
                Some("redis://redis:6379") => redis.url(),
                Some(word) if word == format!("0.0.0.0:{}", port.unwrap()) => "0".to_owned(),
                word => word.unwrap().to_owned(),
            });
        let secret = agent["env"][1]["name"].as_str().unwrap();
        command.args(words).env("RESILIENCE_SHARED", host.path("segment")).env(secret, "s3cr3t");
        host.spawn(command);
        assert!(
            host.request(&format!("GET {}", probe["path"].as_str().unwrap())).0.contains("200")
        );
        eventually("its limits are shared", || {
            let rules = host.engine.stats().unwrap().rules;
            rules.iter().all(|rule| rule.cluster != Some(ClusterMode::Local))
        });
        host
    });
    let [first, second] = pods.each_ref().map(|host| host.engine.guard("tokens").unwrap());
    let call = Call::new().key("ann").cost(500);
    first.enter_with(&call).unwrap().charge(&call, 8800).unwrap();
    eventually("the other pod knows", || second.quota(&call).unwrap().unwrap().remaining == 200);
    assert!(second.allow_with(&call).is_err());
}
