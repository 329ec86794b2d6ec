//! Nothing that Tend stores grows without a bound.
