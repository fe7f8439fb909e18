//! Installs Farside in each documented way, and uses it as user `nobody`, outside the checkout.

mod from_git;
mod old_glibc;
mod packages;
