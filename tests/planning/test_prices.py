import json
import shutil
import tomllib
from dataclasses import replace
from datetime import date

import pytest
from jsonschema import Draft202012Validator

from inferstack.planning.terms import Price
from inferstack.targets.cudo import hardware as cudo
from inferstack.targets.runpod import hardware as runpod
from scripts import refresh_prices
from tests.lab.contracts import contract
from tests.support.rented.server import page
from tests.support.rented.stack import stack_on


def catalog_entry(name, secure, community, in_community=True):
    return {
        "id": name, "name": name, "pool": None, "manufacturer": "NVIDIA", "memory": 48, "secure": True,
        "community": in_community, "price": {"secure": secure, "community": community},
        "maxCount": {"secure": 8, "community": 8},
    }  # fmt: skip


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    providers = []
    for provider, module in zip(refresh_prices.PROVIDERS, (runpod, cudo), strict=True):
        copy = shutil.copyfile(provider.file, tmp_path / provider.key_variable)
        monkeypatch.setattr(module, "PRICES_FILE", copy)
        monkeypatch.delenv(provider.key_variable, raising=False)
        providers.append(replace(provider, file=copy))
    monkeypatch.setattr(refresh_prices, "PROVIDERS", providers)


def test_every_bundled_price_has_a_day_a_source_and_a_gpu():
    tiers = tomllib.loads(runpod.PRICES_FILE.read_text())

    for listed in tiers.values():
        assert set(listed) == {device.provider_id for device in runpod.HARDWARE.devices}
        assert all(date.fromisoformat(it["date"]) and it["source"] and it["usd"] > 0 for it in listed.values())


def test_runpods_catalog_replaces_the_prices_that_it_has():
    secure, community = runpod.price_list("secure").devices, runpod.price_list("community").devices
    with stack_on("runpod") as stack:
        stack.cloud.catalog = [
            catalog_entry("NVIDIA A40", 0.71, 0.41),
            catalog_entry("NVIDIA L4", 0.62, 0.01, in_community=False),
            catalog_entry("AMD Instinct MI300X OAM", 2, 1),
        ]
        refresh_prices.refresh(refresh_prices.PROVIDERS[0], "2027-01-02")

    assert runpod.price_list("secure").devices == secure | {
        "NVIDIA A40": Price(0.71, "2027-01-02"),
        "NVIDIA L4": Price(0.62, "2027-01-02"),
    }
    assert runpod.price_list("community").devices == community | {"NVIDIA A40": Price(0.41, "2027-01-02")}


@pytest.mark.lab
def test_the_catalogs_entries_are_as_runpod_specifies():
    spec = json.loads(contract("runpod-v2-openapi.json").read_text())
    Draft202012Validator({**spec, "$ref": "#/components/schemas/GpuType"}).validate(catalog_entry("NVIDIA A40", 1, 1))


def test_cudo_has_prices_once_its_catalog_is_read():
    with stack_on("cudo") as stack:
        stack.cloud.offer({"RTX A6000": 0.45})
        refresh_prices.main()

    assert cudo.price_list().devices["RTX A6000"].usd >= 0.45
    assert cudo.price_list().disk_usd_per_gb > 0


@pytest.mark.parametrize("reply", [page(200), None])
def test_a_catalog_that_cannot_be_used_changes_nothing(reply):
    before = runpod.PRICES_FILE.read_text()
    with stack_on("runpod") as stack, pytest.raises(SystemExit, match="is unchanged"):
        stack.cloud.catalog = []
        if reply:
            stack.cloud.fail("GET .*/catalog/gpus", reply)
        refresh_prices.main()

    assert runpod.PRICES_FILE.read_text() == before


def test_without_a_key_the_script_names_both():
    with pytest.raises(SystemExit, match="Set RUNPOD_API_KEY or CUDO_API_KEY"):
        refresh_prices.main()
