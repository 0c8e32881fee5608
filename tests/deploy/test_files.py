"""What can be checked without running anything of ours: dashboards, alerts, compose, image and manifests."""

import json
import re
from functools import cache
from itertools import combinations

import kubernetes_validate
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from blendcast.learning.learner import Learner
from blendcast.learning.rule import Rule
from blendcast.learning.rules import RULES
from blendcast.local.tools import KAFKA_VERSION, program
from blendcast.metrics.catalogue import CATALOGUE
from blendcast.settings import load_settings
from deploy.compile_kernels import generate_policies
from deploy.generate import generated
from tests.deploy.compose import services
from tests.deploy.programs import ROOT, promtool, run
from tests.deploy.stage import instructions, is_sent_to_docker, read_image
from tests.deploy.viewer import BOARDS, panels

PROMETHEUS = ROOT / "deploy" / "prometheus"
ALERTS = [
    rule
    for group in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
PINNED = r"[\w/]+:v?\d+\.\d+\.\d+[\w-]*"


@cache
def manifests():
    built = yaml.safe_load_all(run(program("kustomize"), "build", ROOT / "deploy" / "kubernetes"))
    return {manifest["kind"]: manifest for manifest in built}


def test_generated_files_are_up_to_date():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert not stale, "run python -m deploy.generate"


@pytest.mark.parametrize("board", BOARDS)
def test_the_grafana_sdk_reads_a_board_back_whole(board):
    register_default_plugins()
    assert json.loads(JSONEncoder().encode(Dashboard.from_json(BOARDS[board]))) == BOARDS[board]


@pytest.mark.parametrize("board", BOARDS)
def test_every_panel_has_a_unit_a_description_and_a_place_of_its_own(board):
    for panel in panels(board):
        assert panel["description"] and panel["fieldConfig"]["defaults"]["unit"] and panel["targets"]
        assert panel["gridPos"]["x"] + panel["gridPos"]["w"] <= 24
    for one, other in combinations((panel["gridPos"] for panel in BOARDS[board]["panels"]), 2):
        assert not all(
            one[at] < other[at] + other[size] and other[at] < one[at] + one[size] for at, size in ("xw", "yh")
        )


def test_only_metrics_of_the_catalogue_are_mentioned():
    declared = {one.name + suffix for one in CATALOGUE for suffix in ("", "_bucket", "_sum", "_count")}
    files = [*ROOT.glob("deploy/grafana/dashboards/*"), *PROMETHEUS.iterdir()]
    for file in [*files, *(ROOT / "docs" / f"{page}.md" for page in ("metrics", "runbook", "deployment"))]:
        assert set(re.findall(r"blendcast_\w+", file.read_text())) <= declared, file.name


def test_promtool_passes_the_configuration_and_the_alerts_cases():
    assert f"{len(ALERTS)} rules found" in run(promtool(), "check", "config", PROMETHEUS / "prometheus.yml")
    run(promtool(), "test", "rules", *PROMETHEUS.glob("*.test.yml"))


def test_every_alert_fires_in_a_case_and_has_a_runbook_entry():
    cases = [
        case for file in PROMETHEUS.glob("*.test.yml") for case in yaml.safe_load(file.read_text())["tests"]
    ]
    fired = {
        step["alertname"] for case in cases for step in case["alert_rule_test"] if step.get("exp_alerts")
    }
    entries = re.findall(r"^## (Blendcast\w+)$", (ROOT / "docs" / "runbook.md").read_text(), re.MULTILINE)
    assert fired == set(entries) == {rule["alert"] for rule in ALERTS}
    for rule in ALERTS:
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_compose_pins_its_images_and_opens_ports_to_this_machine_alone():
    assert services()["kafka"]["image"] == f"apache/kafka:{KAFKA_VERSION}"
    for service in services().values():
        assert "build" in service or (
            re.fullmatch(PINNED, service["image"]) and service["healthcheck"]["test"]
        )
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(mount["type"] == "volume" or mount["read_only"] for mount in service.get("volumes", ()))


def test_grafana_has_no_account_and_finds_its_dashboards_and_prometheus(stage):
    grafana = services()["grafana"]
    assert grafana["environment"]["GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION"] == "true"
    assert grafana["environment"]["GF_AUTH_ANONYMOUS_ORG_ROLE"] == "Viewer"
    for mount in grafana["volumes"]:
        if mount["type"] == "bind":
            stage.copy(ROOT / mount["source"], mount["target"])

    def inside(path):
        return stage.root / path.lstrip("/")

    def provisioned(kind):
        [file] = inside(f"/etc/grafana/provisioning/{kind}").iterdir()
        return yaml.safe_load(file.read_text())

    [provider], [source] = provisioned("dashboards")["providers"], provisioned("datasources")["datasources"]
    assert {file.stem for file in inside(provider["options"]["path"]).iterdir()} == set(BOARDS)
    assert inside(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    assert source["url"] == f"http://prometheus:{services()['prometheus']['ports'][0]['target']}"
    scraping = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]


def test_the_image_has_a_pinned_base_and_is_sent_all_that_it_copies_and_no_more():
    assert re.fullmatch(f"{PINNED} AS base", instructions()[0][1])
    copies = [rest.split()[:-1] for word, rest in instructions() if word == "COPY" and "--from" not in rest]
    for source in (part for parts in copies for part in parts if not part.startswith("--")):
        assert (ROOT / source).exists() and is_sent_to_docker(source)
    assert not any(map(is_sent_to_docker, [".venv", ".env", ".git", "deploy/kubernetes/settings.toml"]))


def test_the_image_compiles_every_rules_kernels():
    defined = {
        one.name for module in RULES.values() for one in vars(module).values() if isinstance(one, Rule)
    }
    assert {Learner(policy).rule.name for policy in generate_policies()} >= defined


def test_the_manifests_fit_the_kubernetes_schemas():
    assert set(manifests()) == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    for manifest in manifests().values():
        kubernetes_validate.validate(manifest, kubernetes_validate.utils.latest_version(), strict=True)


def test_the_manifests_fit_each_other_and_the_image(tmp_path):
    image, template = read_image(), manifests()["Deployment"]["spec"]["template"]
    pod, labels = template["spec"], template["metadata"]["labels"]
    [worker] = pod["containers"]
    assert manifests()["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"] == labels
    assert manifests()["Service"]["spec"]["selector"] == labels
    assert pod["securityContext"]["runAsUser"] == image.user != 0
    assert worker["ports"][0]["containerPort"] == int(image.variables["BLENDCAST_METRICS_PORT"])
    probes = [worker[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert probes == ["/healthz", "/healthz", "/readyz"]

    volumes = {volume["name"]: volume for volume in pod["volumes"]}
    mounted = {mount["mountPath"]: volumes[mount["name"]] for mount in worker["volumeMounts"]}
    assert "emptyDir" in mounted[image.variables["NUMBA_CACHE_DIR"].rpartition("/")[0]]
    folder, _, name = worker["env"][0]["value"].rpartition("/")
    assert mounted[folder]["configMap"]["name"] == manifests()["ConfigMap"]["metadata"]["name"]

    # With its example for a secure cluster switched on.
    (tmp_path / name).write_text(re.sub(r"# (\w+ =)", r"\1", manifests()["ConfigMap"]["data"][name]))
    secrets = str(load_settings(tmp_path / name).kafka.sasl_password_file.parent)
    assert mounted[secrets]["secret"]["defaultMode"] == 0o440
