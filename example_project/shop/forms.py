from copy import copy
from typing import Any
from uuid import uuid4
from zoneinfo import available_timezones

from django import forms
from django.core.files.uploadedfile import UploadedFile

from shop import delivery_files
from shop.models import Digest, Product, Subscription

MOST_PER_ORDER = 9
TIME_ZONES = ["UTC", *sorted(name for name in available_timezones() if "/" in name)]


class CatalogueForm(forms.Form):
    # Each view of the catalogue has a new token, so the same token twice is a repeated request.
    token = forms.UUIDField(required=False)


class CheckoutForm(CatalogueForm):
    quantity = forms.IntegerField(min_value=1, max_value=MOST_PER_ORDER)


class SignUpForm(CatalogueForm):
    email = forms.EmailField(max_length=254)
    # A real shop would choose its VIPs itself.
    is_vip = forms.BooleanField(required=False)


class CardForm(forms.Form):
    # Each view of the page has a new token, so the same token twice is a repeated request.
    token = forms.UUIDField(widget=forms.HiddenInput, initial=uuid4)
    card = forms.ChoiceField(choices=Subscription.Card.choices)


class TrialForm(CardForm):
    email = forms.EmailField(max_length=254)

    field_order = ["email", "card"]


class DeliveryForm(forms.Form):
    token = forms.UUIDField(widget=forms.HiddenInput, initial=uuid4)
    file = forms.FileField(label="CSV file", widget=forms.FileInput({"accept": ".csv,.tsv,.txt"}))

    def clean_file(self) -> "UploadedFile[bytes]":
        file: UploadedFile[bytes] = self.cleaned_data["file"]
        self.lines = delivery_files.read(file)
        return file


class DigestForm(forms.ModelForm):  # type: ignore[type-arg]
    """A visitor picks from lists. With a cron expression of their own, they could pick any rate."""

    timezone = forms.ChoiceField(label="Time zone", choices=[(name, name) for name in TIME_ZONES])

    class Meta:
        model = Digest
        fields = ["weekday", "at", "timezone"]
        widgets = {"at": forms.TimeInput({"type": "time"}, format="%H:%M")}


class ProductForm(forms.ModelForm):  # type: ignore[type-arg]
    """Refuses a new stock figure if the stock has changed since the form was shown."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # With this, `changed_data` compares with the values that were shown, not with the row.
        for field in self.fields.values():
            field.show_hidden_initial = True

    def clean_stock(self) -> int:
        wanted: int = self.cleaned_data["stock"]
        if self.instance.pk is None or "stock" not in self.changed_data:
            return wanted
        # The lock keeps sales out until the admin's transaction has saved the new figure.
        stock = Product.objects.select_for_update().get(pk=self.instance.pk).stock
        shown = self["stock"].html_initial_name
        if stock != wanted and str(stock) != self.data.get(shown):
            # The next attempt is then made in the knowledge of this figure.
            self.data = copy(self.data)
            self.data[shown] = str(stock)  # type: ignore[index]
            raise forms.ValidationError(
                f"The stock has changed to {stock} since you opened this page. "
                "Correct your figure, and save again."
            )
        return wanted
