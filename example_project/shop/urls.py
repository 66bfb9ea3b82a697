from django.urls import path

from shop import backstage, views

app_name = "shop"
urlpatterns = [
    path("", views.catalogue, name="catalogue"),
    path("sign-up/", views.sign_up, name="sign-up"),
    path("checkout/<slug:slug>/", views.checkout, name="checkout"),
    path("orders/<uuid:pk>/", views.order_detail, name="order"),
    path("orders/<uuid:pk>/live/", views.order_detail, {"template": "shop/live.html"}, name="live"),
    path("orders/<uuid:pk>/pay/", views.pay, name="pay"),
    path("orders/<uuid:pk>/extend/", views.extend, name="extend"),
    path("orders/<uuid:pk>/<slug:part>/<slug:button>/", backstage.press, name="press"),
]
