<!-- A guest with a MANA from manasim. The manual's page on manasim says how to use it. -->
<domain type="kvm" xmlns:qemu="http://libvirt.org/schemas/domain/qemu/1.0">
  <name>mana</name>
  <memory unit="GiB">4</memory>
  <!-- The device does DMA by mapping the guest's RAM. -->
  <memoryBacking>
    <source type="memfd"/>
    <access mode="shared"/>
  </memoryBacking>
  <vcpu>2</vcpu>
  <os>
    <type arch="x86_64" machine="q35">hvm</type>
  </os>
  <features>
    <acpi/>
  </features>
  <devices>
    <disk type="file" device="disk">
      <driver name="qemu" type="qcow2"/>
      <source file="/var/lib/libvirt/images/guest.qcow2"/>
      <target dev="vda" bus="virtio"/>
    </disk>
    <console type="pty"/>
  </devices>
  <!-- libvirt has no element for a vfio-user device, and gives out slots from the lowest up. -->
  <qemu:commandline>
    <qemu:arg value="-device"/>
    <qemu:arg value="pcie-root-port,id=mana-port0,bus=pcie.0,addr=0x1c,chassis=255,pref64-reserve=16M"/>
    <qemu:arg value="-device"/>
    <qemu:arg value='{"driver":"vfio-user-pci","id":"mana0","bus":"mana-port0","socket":{"type":"unix","path":"/tmp/mana.sock"}}'/>
  </qemu:commandline>
</domain>
