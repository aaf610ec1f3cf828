"""Each route declares its permission, and the application does not start if one does not."""

import pytest
from fastapi import APIRouter
from starlette.responses import Response

from nextpick.config.settings import Settings
from nextpick_service import app
from nextpick_service.http.permissions import RouteDeclarationError, RouteTable, public, requires

ADMIN_KEY = "admin-key-0123456789"


def add_route(router, path, declare, method="GET"):
    def endpoint():
        return None

    router.add_api_route(path, declare(endpoint), methods=[method])


def permission_for(table, path):
    return table.permissions[table.route_name(path)]


def test_only_these_routes_are_open_to_less_than_an_admin_key():
    permissions = app.build_route_table().permissions
    assert {name: needed for name, needed in permissions.items() if needed != "admin"} == {
        "/recommend": "recommend",
        "/similar": "recommend",
        "/page": "recommend",
        "/rank": "recommend",
        "/explain": "recommend",
        "/events": "events",
        "/metrics": "metrics",
        "/healthz": None,
        "/readyz": None,
        "/docs": None,
        "/docs/static/": None,
        "/openapi.json": None,
        "/console/static/": None,
        "/nextpick.js": None,
        "/storefront": None,
        "/storefront/": None,
        "/storefront/item": None,
        "/storefront/style.css": None,
    }


@pytest.mark.parametrize("path", ["/nowhere", "/healthz/", "/docs/oauth2-redirect", "/console/x"])
def test_a_path_that_no_route_declares_needs_an_admin_key(path):
    assert permission_for(app.build_route_table(), path) == "admin"


@pytest.mark.parametrize("keys", [{}, {"admin": ADMIN_KEY}])
def test_the_application_does_not_start_if_a_route_declares_nothing(monkeypatch, keys):
    router = APIRouter()
    add_route(router, "/forgotten", declare=lambda endpoint: endpoint)
    monkeypatch.setattr(app, "ALL_ROUTERS", (*app.ALL_ROUTERS, router))
    with pytest.raises(RouteDeclarationError, match=r"/forgotten.* declares no permission"):
        app.create_app(Settings(keys=keys))


def test_a_mounted_application_is_refused_because_it_cannot_declare_a_permission():
    router = APIRouter()
    router.mount("/mounted", Response())
    with pytest.raises(RouteDeclarationError, match="declares no permission"):
        RouteTable([router])


@pytest.mark.parametrize(
    ("public_path", "admin_path"),
    [("/notes", "/notes"), ("/notes/{name}", "/notes/all"), ("/notes/all", "/notes/{name}")],
)
def test_routes_that_share_a_path_must_declare_the_same_permission(public_path, admin_path):
    router = APIRouter()
    add_route(router, public_path, public)
    add_route(router, admin_path, requires("admin"), method="DELETE")
    with pytest.raises(RouteDeclarationError, match="different permissions"):
        RouteTable([router])


def test_a_new_route_needs_nothing_but_its_declaration(monkeypatch):
    router = APIRouter()
    add_route(router, "/bundles", requires("recommend"))
    add_route(router, "/logos/{name}", public)
    monkeypatch.setattr(app, "ALL_ROUTERS", (*app.ALL_ROUTERS, router))

    table = app.build_route_table()
    assert "/bundles" in table.list_routes
    assert permission_for(table, "/logos/shop.svg") is None
    paths = app.create_api(Settings(keys={"admin": ADMIN_KEY})).openapi()["paths"]
    assert paths["/bundles"]["get"]["security"] == [{"key": []}]
    assert paths["/logos/{name}"]["get"]["security"] == []
