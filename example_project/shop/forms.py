from django import forms

from shop.models import Customer

MOST_PER_ORDER = 9


class CheckoutForm(forms.Form):
    quantity = forms.IntegerField(min_value=1, max_value=MOST_PER_ORDER)


class SignUpForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        model = Customer
        # A real shop would choose its VIPs itself.
        fields = ["email", "is_vip"]
