from django.db import migrations, models
from django.db.models.functions import Lower, Trim


class Migration(migrations.Migration):
    dependencies = [("shop", "0004_merge_customers")]

    operations = [
        migrations.AddField(
            model_name="customer",
            name="sign_up_token",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddConstraint(
            model_name="customer",
            constraint=models.CheckConstraint(
                condition=models.Q(email=Lower(Trim("email"))), name="email_is_normalized"
            ),
        ),
    ]
