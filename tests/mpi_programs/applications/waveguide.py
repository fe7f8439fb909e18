"""Sends a pulse along a waveguide with MEEP, and saves the field in a parallel HDF5 file."""

import h5py
import meep as mp

pulse = mp.GaussianSource(frequency=0.15, fwidth=0.1)
simulation = mp.Simulation(
    cell_size=mp.Vector3(16, 8),
    resolution=10,
    boundary_layers=[mp.PML(1.0)],
    geometry=[mp.Block(mp.Vector3(mp.inf, 1, mp.inf), material=mp.Medium(epsilon=12))],
    sources=[mp.Source(pulse, component=mp.Ez, center=mp.Vector3(-7))],
    filename_prefix="",
)
end = mp.FluxRegion(center=mp.Vector3(6), size=mp.Vector3(0, 2))
flux = simulation.add_flux(0.15, 0, 1, end)
simulation.run(mp.at_end(mp.output_efield_z), until=100)

transmitted = mp.get_fluxes(flux)[0]
if mp.am_master():
    with h5py.File("ez-000100.00.h5") as file:
        print(f"flux {transmitted:.6f} field {abs(file['ez'][:]).sum():.6f}")
