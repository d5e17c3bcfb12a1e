//! `top`, in a real terminal.

use std::process::Command;

use resilience::Call;

use crate::support::{Folder, HOSTILE, PROGRAM, assert_has, squeezed, wait_for};

const RULES: &str = "[[limit]]\nname = 'logins'\nresource = '登录'\nrate = '1/h'\nper = 'key'\n\
                     [[breaker]]\nresource = 'pay'\nerror_count = 1\nopen_for = '1h'";

/// A tmux server of its own, with `top` in its one window.
struct Terminal<'a>(&'a Folder);

impl<'a> Terminal<'a> {
    fn new(folder: &'a Folder) -> Self {
        let script = r#"sh -c 'echo $$ >pid; exec "$0" top --shared ./segment --interval 100ms' "$0"
                        echo "status $?"; stty -a | grep -o '.icanon'; read line"#;
        let terminal = Self(folder);
        terminal.tmux(&["new-session", "-d", "-x80", "-y24", "sh", "-c", script, PROGRAM]);
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> String {
        let mut tmux = Command::new("tmux");
        tmux.args(["-u", "-f/dev/null", "-S"]).arg(self.0.path("tmux")).args(arguments);
        let output = tmux.current_dir(self.0.path("")).env("LC_ALL", "C.UTF-8").output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    fn wait_to_show(&self, parts: &[&str]) -> String {
        wait_for(|| {
            let screen = self.tmux(&["capture-pane", "-p"]);
            match parts.iter().find(|part| !squeezed(&screen).contains(**part)) {
                Some(part) => Err(format!("{part:?} is not on the screen:\n{screen}")),
                None => Ok(screen),
            }
        })
    }

    #[track_caller]
    fn wait_to_be_restored(&self) {
        assert!(!self.wait_to_show(&["status 0\nicanon"]).contains("RESOURCE"));
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn top_follows_a_service_and_its_operator() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    let terminal = Terminal::new(&folder);
    terminal.wait_to_show(&["2 rules", "P50 P99 P99.5", "closed"]);

    let login = engine.guard("登录").unwrap();
    (0..4).for_each(|_| _ = login.allow_with(&Call::new().key("mallory")));
    engine.guard("pay").unwrap().enter().unwrap().fail();
    terminal.wait_to_show(&["登录", "limit 3", "m…y 3 logins", "pay: closed -> open"]);

    terminal.tmux(&["send-keys", "z"]);
    terminal.wait_to_show(&["a all totals"]);
    assert!(login.allow_with(&Call::new().key("mallory")).is_err());
    folder.ok("breaker --shared ./segment pay close");
    terminal.wait_to_show(&["limit 1", "forced closed"]);

    assert!(engine.guard(HOSTILE).unwrap().allow());
    terminal.wait_to_show(&["a\\u{1b}[2J", "RESOURCE"]);
    assert!(!terminal.tmux(&["display", "-p", "#{pane_title}"]).contains("owned"));

    terminal.tmux(&["send-keys", "q"]);
    terminal.wait_to_be_restored();
}

#[test]
fn top_scrolls_survives_any_size_and_stops_cleanly_on_a_signal() {
    let folder = Folder::new();
    let engine = folder.serve(RULES);
    let _guards: Vec<_> = (100..200).map(|at| engine.guard(&format!("r{at}")).unwrap()).collect();
    let terminal = Terminal::new(&folder);
    assert!(!terminal.wait_to_show(&["r100", "of 102"]).contains("r199"));
    terminal.tmux(&["send-keys", "End"]);
    terminal.wait_to_show(&["r199", "-102 of 102"]);
    terminal.tmux(&["resize-window", "-x9", "-y3"]);
    terminal.wait_to_show(&["q quit"]);
    terminal.tmux(&["resize-window", "-x120", "-y40"]);
    terminal.wait_to_show(&["PASSED", "of 102"]);

    let pid = std::fs::read_to_string(folder.path("pid")).unwrap();
    assert!(Command::new("sh").args(["-c", "kill $0", pid.trim()]).status().unwrap().success());
    terminal.wait_to_be_restored();
}

#[test]
fn top_without_a_terminal_points_to_stats() {
    let folder = Folder::new();
    let _engine = folder.serve(RULES);
    assert_has(&folder.error("top --shared ./segment"), "resilience stats");
}
