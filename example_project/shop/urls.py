from django.urls import path

from shop import backstage, delivery_views, digests, trial_views, views

app_name = "shop"
urlpatterns = [
    path("", views.catalogue, name="catalogue"),
    path("sign-up/", views.sign_up, name="sign-up"),
    path("digest/", views.digest, name="digest"),
    path("digest/pause/", views.change_digest, {"step": digests.pause}, name="pause-digest"),
    path("digest/resume/", views.change_digest, {"step": digests.resume}, name="resume-digest"),
    path("digest/stop/", views.change_digest, {"step": digests.stop}, name="stop-digest"),
    path("checkout/<slug:slug>/", views.checkout, name="checkout"),
    path("orders/<uuid:pk>/", views.order_detail, name="order"),
    path("orders/<uuid:pk>/live/", views.order_detail, {"template": "shop/live.html"}, name="live"),
    path("orders/<uuid:pk>/pay/", views.pay, name="pay"),
    path("orders/<uuid:pk>/extend/", views.extend, name="extend"),
    path("orders/<uuid:pk>/<slug:part>/<slug:button>/", backstage.press, name="press"),
    path("trials/", trial_views.start, name="start-trial"),
    path("trials/<uuid:pk>/", trial_views.detail, name="trial"),
    path("trials/<uuid:pk>/card/", trial_views.update_card, name="update-card"),
    path("trials/<uuid:pk>/cancel/", trial_views.cancel, name="cancel-trial"),
    path("deliveries/", delivery_views.upload, name="upload-delivery"),
    path("deliveries/sample.csv", delivery_views.sample, name="sample-delivery"),
    path("deliveries/<uuid:pk>/", delivery_views.detail, name="delivery"),
    path("deliveries/<uuid:pk>/cancel/", delivery_views.cancel, name="cancel-delivery"),
]
