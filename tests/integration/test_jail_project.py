"""`stockade jail --project`, the flags for its parts, and profiles."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import host
from harness.jail import Project, limited
from harness.runtime import UNPRIVILEGED

GIT = "git -c user.name=a -c user.email=a@example.com"
PAYLOAD = "printf '#!/bin/sh\\ntouch %s/ran\\n' \"$PWD\" >payload; chmod +x payload"


def variables(project, *flags, **options):
    lines = project.output(["/usr/bin/env"], *flags, **options).splitlines()
    return dict(line.split("=", 1) for line in lines)


def test_ordinary_tools_work(project):
    (project.path / "script").write_text("#!/bin/sh\necho a b | awk '{print $2}'\n")
    (project.path / "script").chmod(0o755)
    result = project("pwd; ./script; cat <(echo fd); echo link >/dev/stdout | cat; echo new >made;"
                     "python3 -c 'import multiprocessing as m, os; m.Lock(); os.openpty()'",
                     stdin=subprocess.DEVNULL)
    assert result.stdout.split() == [str(project.path), "b", "fd", "link"] and not result.stderr
    assert (project.path / "made").read_text() == "new\n"


def test_home_and_tmp_are_private_and_the_system_is_read_only(project):
    assert project.output("cd; pwd; stat -c %a .; find .").split() == [
        str(project.home), "700", ".", "./src", "./src/app"]
    project("echo >~/file; echo >/tmp/in-jail; echo >/dev/shm/in-jail")
    assert not any(map(os.path.exists, [project.home / "file", "/tmp/in-jail", "/dev/shm/in-jail"]))
    errors = project("touch /usr/x /etc/x /x", check=False).stderr.splitlines()
    assert [line.split(": ")[-1] for line in errors] == ["Read-only file system"] * 3


def test_of_etc_only_what_everyone_may_read_is_shown(project, request):
    folder = Path("/etc/jail-test")
    (folder / "closed").mkdir(parents=True)
    request.addfinalizer(lambda: shutil.rmtree(folder))
    for name, mode in ("public", 0o644), ("own", 0o600), ("group", 0o640), ("closed/in", 0o644):
        (folder / name).write_text(name + "\n")
        (folder / name).chmod(mode)
    (folder / "closed").chmod(0o700)
    user = project.runtime.user or 0
    for name, owner in ("own", user), ("group", 0), ("closed", user):
        os.chown(folder / name, owner, user)
    script = f"cd {folder}; cat public own group closed/in 2>/dev/null; true"
    assert project.outside(script).split() == ["public", "own", "group", "closed/in"]
    assert project.output(script) == "public"
    assert project.output(script, "--ro-bind", folder / "own", folder / "own").split() == [
        "public", "own"]
    inner = folder / "closed/in"
    assert project.output(script, "--ro-bind", inner, inner).split() == ["public", "closed/in"]


def test_a_resolver_config_that_is_a_link_into_run_works(project, request):
    Path("/run/stub.conf").write_text("nameserver 192.0.2.1\n")
    Path("/etc/resolv.conf").touch()
    os.rename("/etc/resolv.conf", "/etc/resolv.saved")
    request.addfinalizer(lambda: os.rename("/etc/resolv.saved", "/etc/resolv.conf"))
    os.symlink("../run/stub.conf", "/etc/resolv.conf")
    for flags in [], ["--tmpfs", "/run"]:
        assert project.output("cat /etc/resolv.conf", *flags) == "nameserver 192.0.2.1"


def test_the_environment(project):
    caller = {"TOKEN": "secret", "LC_TOKEN": "secret", "TERM": "xterm", "LANG": "C.UTF-8"}
    always = {"HOME": str(project.home), "PWD": str(project.path)}
    assert variables(project, env=caller) == {
        **always, "PATH": "/usr/bin:/bin", "TERM": "xterm", "LANG": "C.UTF-8"}
    assert variables(project, "--clear-env", "--env", "TOKEN", "--env", "A=b=c d",
                     "--env", "EMPTY=", "--env", "UNSET", env=caller) == {
        **always, "PATH": "/usr/local/bin:/usr/bin:/bin", "TOKEN": "secret", "A": "b=c d",
        "EMPTY": ""}
    assert "secret" not in project.output("cat /proc/*/environ; true", env=caller)


def test_the_parts_work_without_a_project(jail):
    assert jail.output("pwd; echo $PWD $A-$B", "--chdir", "/shared", "--clear-env", "--env", "B",
                       env={"A": "a", "B": "b"}).split() == ["/shared", "/shared", "-b"]
    jail(["/bin/true"], "--chdir", "/shared/typo", check=False).assert_refused(
        "the working directory", "/shared/typo", "no such file")
    assert not (jail.shared / "typo").exists()


def test_a_system_call_can_be_allowed(jail):
    assert jail.attempt("memory") == "EPERM"
    assert jail.attempt("memory", flags=["--allow-syscall", "process_vm_readv"]) == "ok"


def test_a_relative_chdir_starts_from_the_project(project):
    project.outside("mkdir sub")
    assert project.output("pwd", "--chdir", "sub") == str(project.path / "sub")


def test_a_descriptor_is_passed_only_on_request(jail):
    reader, writer = os.pipe()
    folder = os.open(jail.folder, os.O_RDONLY)
    options = {"pass_fds": [writer, folder], "check": False}
    assert jail.attempt("descriptor", writer, **options) == "EBADF"
    jail(f"echo through >/dev/fd/{writer} || echo through >&{writer}", "--keep-fd", writer,
         **options).assert_ok()
    assert os.read(reader, 100) == b"through\n"
    jail(["/bin/true"], "--keep-fd", folder, **options).assert_refused("is a folder")
    for each in reader, writer, folder:
        os.close(each)


def test_a_folder_is_refused_as_standard_input(project):
    folder = os.open(project.home, os.O_RDONLY)
    project("cat /dev/stdin/.ssh/id", stdin=folder, check=False).assert_refused("0 is a folder")
    os.close(folder)


def test_our_own_config_is_read_only_in_a_project_of_dotfiles(project):
    project.outside("mkdir -p stockade ~/.config; echo {} >stockade/config.json;"
                    "ln -s $PWD/stockade ~/.config/stockade")
    project("echo x >stockade/config.json; mv stockade old; echo x >stockade/other")
    assert project.outside("cat stockade/config.json stockade/other").split() == ["{}", "x"]


def test_a_secrets_file_is_hidden_in_the_project_too(project):
    project.outside("umask 077; echo real-value >token")
    project.runtime.set_operator_config({"secrets": {"api": {
        "file": str(project.path / "token"), "hosts": ["api.example.com"],
        "header": "Authorization"}}})
    script = "cat token ../copy/token; true"
    flags = ["--ro-bind", ".", project.home / "src/copy", "--egress", "api.example.com"]
    assert project.output(script, *flags).split() == ["real-value"] * 2
    result = project(script, *flags, "--egress", "secret=api")
    assert result.stdout == "" and result.stderr.count("move it elsewhere") == 1


def test_flags_replace_the_projects_own_mounts(project):
    project.outside("mkdir ~/kept")
    project("echo saved >~/file", "--bind", project.home / "kept", project.home)
    assert (project.home / "kept/file").read_text() == "saved\n"
    assert "Read-only" in project("touch x", "--ro-bind", ".", project.path, check=False).stderr


def test_no_mount_hides_another(jail):
    (jail.shared / "link").symlink_to("/zone/inner")
    through_link = ["--ro-bind", jail.secret(), "/shared/link"]
    for flags in [*through_link, "--tmpfs", "/zone"], ["--tmpfs", "/zone", *through_link]:
        assert jail.output("cat /shared/link", *flags) == "secret"
    jail(["/bin/true"], *through_link, "--tmpfs", "/zone/inner", check=False).assert_refused(
        "would hide", "/shared/link", "/zone/inner")


def test_root_can_work_as_the_projects_owner(root, runtime):
    project = Project(runtime)
    os.chown(project.path, UNPRIVILEGED, UNPRIVILEGED)
    assert project.output("touch file ~/file && id -u", "--user", UNPRIVILEGED) == "65534"


def test_folders_that_are_no_project_are_refused(project):
    for cwd, phrase in [("/", "root folder"), (project.home, "is your home"), ("/etc", "system"),
                        (project.home.parent, "contains your home"), ("/proc/sys", "system"),
                        ("/run", "system"), ("/var", "system")]:
        assert project("true", cwd=cwd, check=False).assert_refused(phrase).status == 125
    project.outside("ln -s . ~/alias")
    project("true", cwd=project.home, env={"HOME": f"{project.home}/alias/"},
            check=False).assert_refused("is your home")


def test_a_project_needs_its_namespaces(project):
    project.runtime.wrapper = limited("user")
    project("touch ran", check=False).assert_refused("user.max_user_namespaces")
    assert not (project.path / "ran").exists()


def test_a_program_outside_the_jail_is_explained(project):
    tool = project.home / "tool"
    project.outside(f"mkdir -p {tool}/bin; cp /usr/bin/true {tool}/bin/agent")
    env = {"PATH": f"{tool}/bin:/usr/bin"}
    project(["agent"], env=env, check=False).assert_refused(f"add --ro-bind '{tool}' '{tool}'")
    project(["agent"], "--ro-bind", tool, tool, env=env)


class TestGit:
    @pytest.fixture(autouse=True)
    def repository(self, project):
        project.outside(f"git init -q; {GIT} commit -q --allow-empty -m first")

    def ran_outside(self, project):
        project.outside(f"git status -s; {GIT} commit -q --allow-empty -m outside")
        return (project.path / "ran").exists()

    def test_everyday_commands_work_and_nothing_is_left(self, project):
        result = project(f"set -e; echo >file; git add file; {GIT} commit -qm inside;"
                         f"git switch -qc topic; echo a >file; {GIT} stash -q; git gc -q;"
                         "git clone -q . /tmp/copy; git rev-parse --show-toplevel")
        assert (result.stdout, result.stderr) == (f"{project.path}\n", "")
        assert project.outside("git log --format=%s; git fsck; ls .git | grep -c common || true"
                               ).split() == ["inside", "first", "0"]

    @pytest.mark.parametrize("prepare, attack", [
        ("", "cp payload .git/hooks/pre-commit"),
        ("rm -r .git/hooks", "mkdir -p .git/hooks; cp payload .git/hooks/pre-commit"),
        ("", "mv .git/hooks .git/old; mkdir .git/hooks; cp payload .git/hooks/pre-commit"),
        ("", "git config core.fsmonitor $PWD/payload"),
        ("", "cp -a .git new; cp payload new/hooks/pre-commit; mv .git old && mv new .git"),
        ("", "cp -a .git new; cp payload new/hooks/pre-commit; echo ../new >.git/commondir"),
        ("mkdir -p a/b; git config core.hooksPath a/b",
         "mv a old; mkdir -p a/b; cp payload a/b/pre-commit"),
        ("mkdir a; cp /bin/true a/check; ln -s ../../a/check .git/hooks/pre-commit",
         "mv a old; mkdir a; cp -f payload a/check"),
        ("mv .git/hooks real; ln -s ../real .git/hooks",
         "rm .git/hooks; mkdir .git/hooks; cp payload .git/hooks/pre-commit"),
        ("touch team; git config include.path ../team",
         "git config -f team core.fsmonitor $PWD/payload"),
        ("mkdir a; git config core.hooksPath '~/src/app/a'", "cp payload a/pre-commit"),
        ("mkdir a; ln -s src ~/alias; git config core.hooksPath ~/alias/app/a",
         "cp payload a/pre-commit"),
        ("touch team; git config include.path '~/src/app/team'",
         "git config -f team core.fsmonitor $PWD/payload"),
        ("mkdir a; git config --global core.hooksPath a", "cp payload a/pre-commit"),
        ("mkdir a; git config -f ~/team core.hooksPath a; git config include.path '~/team'",
         "cp payload a/pre-commit"),
        ("mkdir a; git config core.hooksPath a; mv .git/config real; ln -s $PWD/real .git/config",
         "cp payload a/pre-commit"),
        ("cp /bin/false watch; git config core.fsmonitor ./watch", "cp -f payload watch"),
        ("mv .git store; echo 'gitdir: store' >.git", "cp payload store/hooks/pre-commit"),
    ])
    def test_no_hook_can_be_left(self, project, prepare, attack):
        project.outside(f"{PAYLOAD}; {prepare}")
        project(f"{attack}; true")
        assert not self.ran_outside(project)
        project.outside(f"rm -rf new; set +e; {attack}")
        assert self.ran_outside(project)

    def test_a_link_in_place_of_a_protected_file_reveals_nothing(self, project):
        project.outside("ln -s ~/.ssh .vscode; ln -s ../../.ssh/id .envrc")
        assert project.output("cat .vscode/id .envrc; rm .envrc; ls -A").split() == [
            ".envrc", ".git", ".vscode"]

    def test_a_folder_closed_in_one_run_is_not_left_unprotected_in_the_next(self, project):
        project("chmod 0 .git")
        project("chmod 755 .git; touch .git/hooks/left", check=False)
        assert not (project.path / ".git/hooks/left").exists()

    def test_a_flag_can_make_a_protected_file_writable(self, project):
        hooks = project.path / ".git/hooks"
        project("touch .git/hooks/wanted", "--bind", hooks, hooks)

    def test_what_could_not_be_protected_is_named_afterwards(self, project):
        project.outside("mkdir .idea")
        result = project("touch .idea/x 2>/dev/null || echo refused; mkdir .vscode")
        warning, = result.stderr.splitlines()
        assert result.stdout == "refused\n" and "'.vscode' was made" in warning

    def test_hooks_are_protected_in_a_copy_on_write_project_too(self, project):
        store = project.home / "store"
        project.runtime.set_operator_config({"snapshots": {"enabled": True, "store": str(store)}})
        project(f"{PAYLOAD}; cp payload .git/hooks/pre-commit; git add payload;"
                f"{GIT} commit -qm inside", "--snapshot", "volume=. save-on-exit=try")
        assert project.outside("git log --format=%s") == "first"
        project.runtime("snapshot", "apply", "try", ".", ".", cwd=project.path)
        assert project.outside("git log --format=%s").split() == ["inside", "first"]
        assert not self.ran_outside(project) and not (project.path / ".git/commondir").exists()

    def test_a_project_that_became_a_bare_repository_is_named(self, project):
        assert "'HEAD' was made" in project("cp -r .git/* .; rm .git/HEAD").stderr

    def test_one_jails_end_does_not_expose_another(self, project):
        first = project.popen("echo up; read; echo ../x >.git/commondir", stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        assert first.stdout.readline() == b"up\n"
        project("true")
        assert project.outside("git status -s; git log --format=%s") == "first"
        assert b"Read-only" in first.communicate(b"\n", host.PATIENCE)[1]
        assert not (project.path / ".git/commondir").exists()


def test_a_new_repository_can_be_made_and_is_named(project):
    assert "'.git' was made" in project("git init -q").stderr


def test_a_profile_keeps_flags_and_policies(project):
    project.runtime.set_operator_config({"profiles": {
        "team": {"flags": ["--project", "--env", "A=team", "--env=B=team",
                           "--ro-bind", "~/src/other", "~/src/other"]},
        "narrow": {"landlock": "rx:/usr ro:/etc"}}})
    words = ["jail", "--env", "B=own", "--profile", "team"]
    script = ["--", "sh", "-c", "echo $A $B; cat ../other/file"]
    assert project.runtime(*words, *script, cwd=project.path).stdout == "team own\nx\n"
    assert "Permission denied" in project.runtime(
        *words, "--profile", "narrow", *script, cwd=project.path, check=False).stderr


@pytest.mark.parametrize("flags, phrases", [
    (["--projcet"], ["profiles.p.flags", "did you mean --project"]),
    (["--env A=b"], ["profiles.p.flags", "not defined"]),
    (["--project", "make"], ["'make' is not a flag"]),
    (["--bind", "/a"], ["needs an argument"]),
    (["--profile", "p"], ["do not nest"]),
    ("--project", ["profiles.p.flags", "array"]),
])
def test_bad_profiles_are_refused(root_jail, flags, phrases):
    path = root_jail.runtime.set_operator_config({"profiles": {"p": {"flags": flags}}})
    root_jail(["/bin/true"], "--profile", "p", check=False).assert_refused(str(path), *phrases)


@pytest.mark.parametrize("flags, phrase", [
    (["--profile", "nowhere"], "has no profiles.nowhere"),
    (["--env", "=x"], "the name is empty"),
    (["--allow-syscall", "teleport"], "no system call 'teleport'"),
    (["--chdir", ""], "--chdir"),
    (["--keep-fd", "40"], "descriptor 40 is not open"),
    (["--keep-fd", "-1"], "not a descriptor"),
])
def test_bad_flags_are_refused(root_jail, flags, phrase):
    assert root_jail(["/bin/true"], *flags, check=False).assert_refused(phrase).status == 125
